package dedupe

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// raise is a Lua script that stores how far a node has delivered one epoch (see Token), and marks the epoch as alive.
// It never lowers the stored position. The value is the position, followed by each undelivered earlier position after a
// comma. Positions are compared as text of 20 digits, because Lua's numbers hold only 53 bits.
const raise = `
local position = redis.call('GET', KEYS[1])
if not position or position:sub(1, 20) <= ARGV[1]:sub(1, 20) then position = ARGV[1] end
redis.call('SET', KEYS[1], position, 'PX', ARGV[2])
return redis.call('SET', KEYS[2], ARGV[4], 'PX', ARGV[3])`

// Each epoch (see Token) has two Redis keys: one says how far its node has delivered, and one shows that the node is
// alive. The braces put both keys in the same Redis Cluster slot, so that one command can read or write both.
func positionKey(epoch uint64) string { return fmt.Sprintf("%s{%016x}:position", prefix, epoch) }
func aliveKey(epoch uint64) string    { return fmt.Sprintf("%s{%016x}:alive", prefix, epoch) }

// Publish writes to Redis how far this node has delivered, and that it is alive, for the other nodes to read.
func (r *Redis) Publish(ctx context.Context, progress []Progress) error {
	r.evictions.poll(ctx, r.client)
	return r.pipelines.each(ctx, len(progress), func(start, end int) error {
		return r.publish(ctx, progress[start:end])
	})
}

func (r *Redis) publish(ctx context.Context, progress []Progress) error {
	pipe := r.client.Pipeline()
	for _, p := range progress {
		keys := []string{positionKey(p.Epoch), aliveKey(p.Epoch)}
		text := fmt.Appendf(nil, "%020d", p.Position)
		for _, position := range p.Except {
			text = strconv.AppendUint(append(text, ','), position, 10)
		}
		pipe.Eval(ctx, raise, keys, text, milliseconds(r.ttl+r.silence), milliseconds(r.silence), r.signOfLife())
	}
	return execute(ctx, pipe)
}

// signOfLife returns the value that this node writes to its alive keys: the id of its data directory, or "1" if it has
// none. An alive key is a Redis key that shows that a node is still running. It expires when the node stops renewing
// it.
func (r *Redis) signOfLife() string { return cmp.Or(r.directory, "1") }

// Abandon makes the store treat the data directory with this id as dead, so that its undelivered claims are taken over
// at once.
func (r *Redis) Abandon(directory string) {
	if _, known := r.abandoned.LoadOrStore(directory, true); !known {
		time.AfterFunc(r.silence, func() { r.abandoned.Delete(directory) })
	}
}

// alive reports whether the node that holds a claim may still deliver its copy. value is what Redis has under that
// node's aliveKey: the id of its data directory, or nil if the key has expired. The result is false for this node's own
// id. In that case the claim names a record that this data directory has lost, for example in a restore from a backup.
func (r *Redis) alive(value any) bool {
	_, abandoned := r.abandoned.Load(value)
	return value != nil && !abandoned && value != r.directory
}

// announce sets the aliveKey of each epoch (see Token) in claims, to show other nodes that this node is running. Redis
// sets those keys before it runs any command that is added to pipe later.
func (r *Redis) announce(ctx context.Context, pipe redis.Pipeliner, claims []Claim) error {
	var epochs []uint64
	for i := range claims {
		if epoch := claims[i].Token.Epoch; !slices.Contains(epochs, epoch) {
			epochs = append(epochs, epoch)
			pipe.Do(ctx, "set", aliveKey(epoch), r.signOfLife(), "px", milliseconds(r.silence))
		}
	}
	if _, ordered := r.client.(*redis.Client); ordered {
		return nil
	}
	return execute(ctx, pipe) // Send the commands now, because a Redis Cluster pipeline keeps no order between shards.
}

// An owner is what Redis knows about a node that holds a claim: how far the node has delivered, and whether it is
// alive.
type owner struct {
	position uint64
	except   []uint64
	alive    bool
}

// parse fills in o's delivered position and its exceptions from text, a value that the Lua script raise stored. If text
// is malformed, o is treated as having delivered nothing.
func (o *owner) parse(text string) {
	var positions []uint64
	for field := range strings.SplitSeq(text, ",") {
		position, err := strconv.ParseUint(field, 10, 64)
		if err != nil {
			return
		}
		positions = append(positions, position)
	}
	o.position = positions[0]
	o.except = positions[1:]
}

func (o *owner) delivered(position uint64) bool {
	_, excepted := slices.BinarySearch(o.except, position)
	return position < o.position && !excepted
}

// readOwners reads from Redis the state of the nodes that hold the keys of the refused claims in open. The result is
// indexed by the holder's Token.Epoch.
func (r *Redis) readOwners(ctx context.Context, open []collision) (map[uint64]owner, error) {
	pipe := r.client.Pipeline()
	replies := map[uint64]*redis.SliceCmd{}
	for _, d := range open {
		if holder, ok := parseToken(d.held); ok && replies[holder.Epoch] == nil {
			replies[holder.Epoch] = pipe.MGet(ctx, positionKey(holder.Epoch), aliveKey(holder.Epoch))
		}
	}
	if err := execute(ctx, pipe); err != nil {
		return nil, err
	}
	owners := map[uint64]owner{}
	for epoch, reply := range replies {
		values := reply.Val()
		if len(values) != 2 {
			return nil, fmt.Errorf("redis answered an MGET of 2 keys with %d values", len(values))
		}
		o := owner{alive: r.alive(values[1])}
		text, _ := values[0].(string)
		o.parse(text)
		owners[epoch] = o
	}
	return owners, nil
}
