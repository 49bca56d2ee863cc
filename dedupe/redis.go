package dedupe

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// maxRounds is how many times one call tries to claim a key, if other nodes keep changing the key's value.
const maxRounds = 4

// takeOverScript replaces a claim in Redis with ARGV[2], and returns 1. If the key holds a value other than the
// expected ARGV[1], another node has replaced the claim first. The script then changes nothing, and returns 0.
const takeOverScript = `
local held = redis.call('GET', KEYS[1])
if held and held ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
return 1`

// Redis is a Store that several nodes can share. Every command that it sends is safe to repeat, because go-redis sends
// a command again after a lost reply. Lua scripts are sent in full with EVAL, not by hash with EVALSHA. The scripts are
// short, and a pipeline cannot recover from the error NOSCRIPT (unknown hash).
type Redis struct {
	client       redis.UniversalClient
	ttl, silence time.Duration
	slabs        sync.Pool
	pipelines    pipelineLimit
	evictions    evictions
	directory    string
	// abandoned holds the ids that were passed to Abandon. Each id is kept for r.silence. By then the Redis keys that
	// show that data directory as alive have expired.
	abandoned sync.Map
}

// Silence is how long a node may write nothing to Redis before it counts as dead. Other nodes may then take over the
// claims whose messages it has not delivered.
const Silence = time.Minute

// An Option changes a default of a Redis store.
type Option func(*Redis)

// WithSilence sets how long a node may write nothing to Redis before it counts as dead. Other nodes may then take over
// the claims whose messages it has not delivered. The default is Silence.
func WithSilence(d time.Duration) Option { return func(r *Redis) { r.silence = d } }

// WithDirectory sets the id of the data directory that makes the claims. See Store.Abandon.
func WithDirectory(id string) Option { return func(r *Redis) { r.directory = id } }

// NewRedis returns a store whose claims last for ttl. The caller closes the client.
func NewRedis(client redis.UniversalClient, ttl time.Duration, opts ...Option) *Redis {
	r := &Redis{client: client, ttl: ttl, silence: Silence}
	r.slabs.New = func() any { return newSlab(ttl) }
	r.evictions.started = time.Now()
	for _, opt := range opts {
		opt(r)
	}
	return r
}

// Stats implements Store. It counts every key that Redis has evicted, even keys that are not claims.
func (r *Redis) Stats() Stats { return r.evictions.stats(r.ttl) }

// Claim stores in Redis each claim whose key is free, and returns a verdict for every claim. See Store.Claim.
func (r *Redis) Claim(ctx context.Context, claims []Claim, mine func(Token) bool) ([]Verdict, error) {
	r.evictions.poll(ctx, r.client)
	verdicts := make([]Verdict, len(claims))
	err := r.pipelines.each(ctx, len(claims), func(start, end int) error {
		return r.decide(ctx, claims[start:end], verdicts[start:end], mine)
	})
	if err != nil {
		return nil, err
	}
	return verdicts, nil
}

// A collision is a claim that Redis refused, because its key was already set.
type collision struct {
	Claim
	verdict *Verdict
	held    string // the key's value in Redis; empty if the key disappeared after Redis refused the claim
}

// decide makes the claims in Redis, and writes the verdict on each into verdicts. The caller passes no more claims than
// fit in one Redis pipeline.
func (r *Redis) decide(ctx context.Context, claims []Claim, verdicts []Verdict, mine func(Token) bool) error {
	// Clear the verdicts that an earlier, failed attempt may have left.
	clear(verdicts)
	refused, err := r.setFree(ctx, claims)
	if err != nil {
		return err
	}
	open := make([]collision, len(refused))
	for n, i := range refused {
		verdicts[i] = Contested
		open[n] = collision{Claim: claims[i], verdict: &verdicts[i]}
	}
	for round := 0; len(open) > 0 && round < maxRounds; round++ {
		open, err = r.resolve(ctx, open, mine)
		if err != nil {
			return err
		}
	}
	return nil
}

// setFree stores each claim whose key does not exist in Redis yet. It returns the indexes of the claims whose keys
// already existed.
func (r *Redis) setFree(ctx context.Context, claims []Claim) (refused []int, err error) {
	pipe := r.client.Pipeline()
	if err := r.announce(ctx, pipe, claims); err != nil {
		return nil, err
	}
	s := r.slabs.Get().(*slab)
	defer r.slabs.Put(s)
	if err := pipe.BatchProcess(ctx, s.fill(ctx, claims)...); err != nil {
		return nil, err
	}
	if err := execute(ctx, pipe); err != nil {
		return nil, err
	}
	for i := range claims {
		if !s.commands[i].Val() {
			refused = append(refused, i)
		}
	}
	return refused, nil
}

// resolve gives a verdict to each collision (a claim whose key was already set). If another node changes a key
// meanwhile, that collision is returned, and the caller must try it again.
func (r *Redis) resolve(ctx context.Context, open []collision, mine func(Token) bool) ([]collision, error) {
	if err := r.readHolders(ctx, open); err != nil {
		return nil, err
	}
	var contested []collision
	for _, c := range open {
		if holder, ok := parseToken(c.held); ok {
			*c.verdict = c.against(holder, mine)
		}
		if *c.verdict == Contested {
			contested = append(contested, c)
		}
	}
	owners, err := r.readOwners(ctx, contested)
	if err != nil {
		return nil, err
	}
	var waiting, abandoned []collision
	for _, c := range contested {
		holder, held := parseToken(c.held)
		owner := owners[holder.Epoch]
		switch {
		case held && owner.delivered(holder.Position):
			*c.verdict = Duplicate
		case held && owner.alive && !c.Seizes:
			waiting = append(waiting, c)
		default:
			abandoned = append(abandoned, c)
		}
	}
	if err := r.prolong(ctx, waiting); err != nil {
		return nil, err
	}
	return r.takeOver(ctx, abandoned)
}

// prolong extends the expiry of other nodes' claims for which this node's copies of the messages are waiting. If such a
// claim expired, this node could not find out whether the other node had delivered the message.
func (r *Redis) prolong(ctx context.Context, waiting []collision) error {
	pipe := r.client.Pipeline()
	for _, c := range waiting {
		pipe.Eval(ctx, takeOverScript, []string{c.redisKey()}, c.held, c.held, milliseconds(r.ttl+r.silence))
	}
	return execute(ctx, pipe)
}

// readHolders reads from Redis the current value of each refused claim's key, and stores it in collision.held.
func (r *Redis) readHolders(ctx context.Context, open []collision) error {
	pipe := r.client.Pipeline()
	replies := make([]*redis.StringCmd, len(open))
	for i := range open {
		replies[i] = pipe.Get(ctx, open[i].redisKey())
	}
	err := execute(ctx, pipe)
	for i := range open {
		open[i].held = replies[i].Val()
	}
	return err
}

// takeOver replaces claims that this node does not wait for with this node's claims. It replaces a claim only if the
// key still has the value that readHolders read. It returns the collisions whose keys have changed.
func (r *Redis) takeOver(ctx context.Context, abandoned []collision) (lost []collision, err error) {
	pipe := r.client.Pipeline()
	replies := make([]*redis.Cmd, len(abandoned))
	for i, c := range abandoned {
		keys := []string{c.redisKey()}
		replies[i] = pipe.Eval(ctx, takeOverScript, keys, c.held, c.Token.appendTo(nil), milliseconds(r.ttl))
	}
	if err := execute(ctx, pipe); err != nil {
		return nil, err
	}
	for i, c := range abandoned {
		if replies[i].Val() == int64(1) {
			*c.verdict = Deliver
		} else {
			lost = append(lost, c)
		}
	}
	return lost, nil
}

// milliseconds formats d for the PX (expiry) option of Redis's SET. The result is at least 1, because Redis refuses
// zero.
func milliseconds(d time.Duration) string { return strconv.FormatInt(max(d.Milliseconds(), 1), 10) }

// Expire implements Store. It does nothing, because Redis expires keys itself.
func (r *Redis) Expire() {}

// Shed implements Store. It frees nothing and returns false, because the claims are in Redis and not in the data
// directory.
func (r *Redis) Shed() bool { return false }

// Traits returns the store's name, and says that other nodes may share the store.
func (r *Redis) Traits() Traits { return Traits{Name: "redis", Shared: true} }
