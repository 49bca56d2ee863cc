package sim

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/relay/relay/dedupe"
	"github.com/relay/relay/envelope"
	"github.com/relay/relay/internal/testkit/memnet"
)

// dedupeGroup is the value of dedupe.group in the config of each simulated secondary.
const dedupeGroup = "hq"

// A redis is a fake Redis server. It imitates the commands and the four Lua scripts that relay sends. The scripts
// themselves are tested against a real redis-server, in packages dedupe, sink and share.
type redis struct {
	mu sync.Mutex
	redisData
	clock     func() time.Duration // the server's time, which never jumps
	takenOver []string             // the keys of the claims that one record took from another
}

type redisData struct {
	keys   map[string]redisValue
	stream []arrival
}

type redisValue struct {
	text    string
	expires time.Duration // when the key expires; zero means never
}

func (r *redis) snapshot() redisData {
	r.mu.Lock()
	defer r.mu.Unlock()
	return redisData{maps.Clone(r.keys), slices.Clone(r.stream)}
}

func (r *redis) restore(data redisData) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.redisData = data
}

// tookOver reports whether one copy of a message has taken over the dedupe claim of another copy, in the given group.
func (r *redis) tookOver(group string, m *message) bool {
	claim := dedupe.NewClaim(group, &envelope.Envelope{Origin: m.primary.origin, Topic: m.Topic, ID: m.ID}, 0, 0)
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Contains(r.takenOver, "relay:"+string(claim.Key[:]))
}

// serve answers Redis commands until the simulated process ends.
func (r *redis) serve(p *process) {
	l, _ := p.listen(":6379")
	go func() {
		<-p.ended
		_ = l.Close()
	}()
	go func() {
		for c, err := l.Accept(); err == nil; c, err = l.Accept() {
			go r.converse(c)
		}
	}()
}

func (r *redis) converse(c net.Conn) {
	defer c.Close()
	// Redis buffers without limit, since a client may write a whole pipeline before it reads.
	c.(*memnet.Conn).BufferWithoutLimit()
	in := bufio.NewReader(c)
	var out bytes.Buffer
	for args, err := readCommand(in); err == nil; args, err = readCommand(in) {
		out.WriteString(r.do(args))
		if in.Buffered() == 0 {
			_, _ = out.WriteTo(c)
		}
	}
}

func readCommand(in *bufio.Reader) ([]string, error) {
	count, err := readLength(in)
	args := make([]string, count)
	for i := 0; i < count && err == nil; i++ {
		var length int
		length, err = readLength(in)
		if err == nil {
			arg := make([]byte, length+len("\r\n"))
			_, err = io.ReadFull(in, arg)
			args[i] = string(arg[:length])
		}
	}
	return args, err
}

func readLength(in *bufio.Reader) (int, error) {
	line, err := in.ReadString('\n')
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(line[1:]))
}

const (
	replyOK  = "+OK\r\n"
	replyNil = "$-1\r\n"
)

func bulk(text string) string {
	if text == "" {
		return replyNil
	}
	return fmt.Sprintf("$%d\r\n%s\r\n", len(text), text)
}

func (r *redis) do(args []string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch args[0] {
	case "ping":
		return "+PONG\r\n"
	case "get":
		return bulk(r.get(args[1]))
	case "mget":
		return "*2\r\n" + bulk(r.get(args[1])) + bulk(r.get(args[2]))
	case "set": // key value [nx] px milliseconds
		if args[3] == "nx" && r.get(args[1]) != "" {
			return replyNil
		}
		r.set(args[1], args[2], args[len(args)-1])
		return replyOK
	case "evalsha":
		return "-NOSCRIPT No matching script\r\n"
	case "eval":
		keys, _ := strconv.Atoi(args[2])
		return r.eval(args[1], args[3:3+keys], args[3+keys:])
	}
	return "-ERR unknown command\r\n"
}

func (r *redis) get(key string) string {
	if v := r.keys[key]; v.expires == 0 || r.clock() < v.expires {
		return v.text
	}
	return ""
}

func (r *redis) set(key, text, milliseconds string) {
	v := redisValue{text: text}
	if ttl, err := time.ParseDuration(milliseconds + "ms"); err == nil {
		v.expires = r.clock() + ttl
	}
	r.keys[key] = v
}

func (r *redis) eval(script string, keys, args []string) string {
	switch {
	case strings.Contains(script, "XADD"):
		return bulk(r.addEntries(keys[1], args))
	case strings.Contains(script, "local held"):
		if held := r.get(keys[0]); held != args[0] && held != "" {
			return ":0\r\n"
		} else if held != "" && held != args[1] {
			r.takenOver = append(r.takenOver, keys[0])
		}
		r.set(keys[0], args[1], args[2])
		return ":1\r\n"
	case strings.Contains(script, "local digest"):
		if digest := r.get(keys[0]); digest != "" && digest != args[0] {
			return ":0\r\n"
		}
		r.set(keys[1], args[2], "")
		r.set(keys[0], args[1], "")
		return ":1\r\n"
	case strings.Contains(script, "local position"):
		position := r.get(keys[0])
		if position == "" || position[:20] <= args[0][:20] {
			position = args[0]
		}
		r.set(keys[0], position, args[1])
		r.set(keys[1], args[3], args[2])
		return replyOK
	}
	panic("the model of Redis does not know this script:\n" + script)
}

// addEntries imitates the Lua script with which the stream sink adds a batch to a Redis stream. It returns the stream's
// mark.
func (r *redis) addEntries(markKey string, args []string) (mark string) {
	mark = max(r.get(markKey), "00000000000000000000:0000000000000000")
	if position, _, _ := strings.Cut(mark, ":"); position < args[0] || position > args[1] {
		return mark
	}
	for rest := args[4:]; len(rest) > 0; {
		count, _ := strconv.Atoi(rest[0])
		optional, _ := strconv.Atoi(rest[1])
		a := arrival{Topic: rest[2], Origin: rest[3], at: r.clock()}
		if i := slices.Index(rest[5:5+optional], "key"); i >= 0 {
			a.Key = rest[5+i+1]
		}
		rest = rest[5+optional:]
		for range count {
			a.ID = rest[0]
			a.Data = []byte(rest[1])
			rest = rest[2:]
			r.stream = append(r.stream, a)
		}
	}
	r.set(markKey, args[2], "")
	return mark
}

// expireSignsOfLife makes every member of a group count as silent, until it next writes.
func (r *redis) expireSignsOfLife() {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.keys, func(key string, _ redisValue) bool { return strings.HasSuffix(key, ":alive") })
}
