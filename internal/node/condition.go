package node

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/relay/relay/health"
	"github.com/relay/relay/internal/config"
)

// condition builds the health check for a send_when or stop_when condition, or returns nil if there is no condition.
// The check's traffic does not count against the destination's bandwidth or budget.
func (d *destination) condition(c *config.Condition) (health.Check, error) {
	switch {
	case c == nil:
		return nil, nil
	case c.HTTP != "":
		client, err := d.node.httpClient(c.HTTP, d.node.env.Dial, c.TLS, nil, 1)
		d.http = append(d.http, client)
		return health.HTTP(client, c.HTTP), err
	case c.TCP != "":
		return health.TCP(d.node.env.Dial, c.TCP), nil
	case c.File != "":
		return health.File(c.File), nil
	case c.Exec != nil:
		return health.Exec(c.Exec), nil
	case c.Redis != nil:
		client, err := d.redisClient(c.Redis.URL, d.node.env.Dial, c.TLS)
		return health.Redis(redisGetter(client), c.Redis.Key, c.Redis.Equals), err
	case c.Not != nil:
		inner, err := d.condition(c.Not)
		return health.Not(inner), err
	case c.All != nil:
		return d.combine(health.All, c.All)
	}
	return d.combine(health.Any, c.Any)
}

// redisGetter returns a function that reads a key from Redis. The function returns the key's value, and whether the key
// exists.
func redisGetter(client redis.UniversalClient) func(ctx context.Context, key string) (string, bool, error) {
	return func(ctx context.Context, key string) (string, bool, error) {
		value, err := client.Get(ctx, key).Result()
		if errors.Is(err, redis.Nil) {
			return "", false, nil
		}
		return value, err == nil, err
	}
}

// combine builds a check for each condition, and returns one check that combines them. The function join does the
// combining, and is health.All or health.Any.
func (d *destination) combine(
	join func(...health.Check) health.Check,
	conditions []config.Condition,
) (_ health.Check, err error) {
	checks := make([]health.Check, len(conditions))
	for i := range conditions {
		checks[i], err = d.condition(&conditions[i])
		if err != nil {
			return nil, err
		}
	}
	return join(checks...), nil
}
