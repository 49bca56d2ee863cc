package dedupe

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// Lookup returns, for each key, the Token of the record that has claimed it, or the zero Token.
func (r *Redis) Lookup(ctx context.Context, keys []Key) ([]Token, error) {
	tokens := make([]Token, len(keys))
	err := r.pipelines.each(ctx, len(keys), func(start, end int) error {
		pipe := r.client.Pipeline()
		replies := make([]*redis.StringCmd, end-start)
		for i, key := range keys[start:end] {
			replies[i] = pipe.Get(ctx, (&Claim{Key: key}).redisKey())
		}
		err := execute(ctx, pipe)
		for i, reply := range replies {
			tokens[start+i], _ = parseToken(reply.Val())
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return tokens, nil
}

// Put stores each claim in Redis, and replaces any existing claim to the same key.
func (r *Redis) Put(ctx context.Context, claims []Claim) error {
	return r.pipelines.each(ctx, len(claims), func(start, end int) error {
		pipe := r.client.Pipeline()
		for _, c := range claims[start:end] {
			pipe.Do(ctx, "set", c.redisKey(), c.Token.appendTo(nil), "px", milliseconds(r.ttl))
		}
		return execute(ctx, pipe)
	})
}
