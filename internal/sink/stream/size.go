package stream

import (
	"context"
	"errors"
	"math"
	"regexp"

	"github.com/redis/go-redis/v9"

	"github.com/relay/relay/envelope"
)

// Each Redis service has its own limits on a request, and its own way to refuse one. Redis itself
// may close the connection without a reply. So the wording of a failure cannot show that size was
// the cause, but an experiment can:
//
//	failure                         the batch as a dry run   as many bytes in small dry runs
//	over a limit                    fails                    pass
//	full, read-only, XADD denied    passes
//	down, over a quota, no login    fails                    fail
//	a path that cuts connections    fails                    fail
//
// A dry run is the script with positions that no mark follows, so it writes nothing.
const (
	// smallRequest is the payload of a small dry run. No message this small is ever too large.
	smallRequest = 4 << 10
	// deadLetterRounds is how often the experiment must agree before one message is blamed.
	deadLetterRounds = 3
)

// A dry run takes no time, so only the reply can show that a script took too long.
var scriptTimedOut = regexp.MustCompile(`(?i)timed? ?out|time limit|execution time`)

// tooLarge reports whether b's size is why it failed.
func (s *Sink) tooLarge(ctx context.Context, b *envelope.Batch, failure error) bool {
	rounds := 1
	if len(b.Records) == 1 {
		rounds = deadLetterRounds
		if requestSize(b) <= 2*smallRequest {
			return false
		}
	} else if reply, ok := errors.AsType[redis.Error](failure); ok && scriptTimedOut.MatchString(reply.Error()) {
		return s.dryRunInPieces(ctx, b) == nil
	}
	for range rounds {
		if err := s.dryRun(ctx, b); err == nil || isTimeout(err) || s.dryRunInPieces(ctx, b) != nil {
			return false
		}
	}
	return true
}

func (s *Sink) dryRunHead() []string { return s.head(math.MaxUint64, 0, envelope.Mark{}) }

func (s *Sink) dryRun(ctx context.Context, b *envelope.Batch) error {
	_, err := s.await(ctx, b, func(ctx context.Context) (string, error) {
		return s.script.Run(ctx, s.client, s.keys(b), streamArgs(s.dryRunHead(), b.Records)...).Text()
	})
	return err
}

// dryRunInPieces sends as many bytes as b has, in small requests on one connection.
func (s *Sink) dryRunInPieces(ctx context.Context, b *envelope.Batch) error {
	_, err := s.await(ctx, b, func(ctx context.Context) (string, error) {
		keys := s.keys(b)
		args := append(streamArgs(s.dryRunHead(), nil), make([]byte, smallRequest))
		if err := s.script.Run(ctx, s.client, keys, args...).Err(); err != nil { // a pipeline cannot load the script
			return "", err
		}
		pipe := s.client.Pipeline()
		for range requestSize(b)/smallRequest + 1 {
			s.script.EvalSha(ctx, pipe, keys, args...)
		}
		_, err := pipe.Exec(ctx)
		return "", err
	})
	return err
}
