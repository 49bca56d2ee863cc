package stream

import (
	"context"
	"errors"
	"math"
	"regexp"

	"github.com/redis/go-redis/v9"

	"github.com/relay/relay/envelope"
)

// Each Redis service has its own limits on the size of a request, and its own way to refuse a request. Redis itself may
// close the connection without a reply. So the text of an error cannot show that size was the cause. The sink finds out
// by an experiment with dry runs, which are requests that store nothing:
//
//	failure                         the batch as a dry run   as many bytes in small dry runs
//	over a limit                    fails                    pass
//	full, read-only, XADD denied    passes
//	down, over a quota, no login    fails                    fail
//	a path that cuts connections    fails                    fail
//
// A dry run calls streamScript with positions that match no mark, so the script writes nothing.
const (
	// smallRequest is the payload size, in bytes, of the small test requests that dryRunInPieces sends. A message of at
	// most this size never counts as too large.
	smallRequest = 4 << 10
	// deadLetterRounds is how many times in a row the size test in tooLarge must give the same result, before a single
	// message counts as too large and becomes a dead letter.
	deadLetterRounds = 3
)

// scriptTimedOut matches the error from a Redis that stopped a script for taking too long. The test requests in
// tooLarge store nothing and finish at once, so they cannot detect such a time limit.
var scriptTimedOut = regexp.MustCompile(`(?i)timed? ?out|time limit|execution time`)

// tooLarge reports whether the batch failed because of its size.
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

func (s *Sink) dryRunHead() []string { return s.fixedArgs(math.MaxUint64, 0, envelope.Mark{}) }

func (s *Sink) dryRun(ctx context.Context, b *envelope.Batch) error {
	_, err := s.await(ctx, b, func(ctx context.Context) (string, error) {
		return s.script.Run(ctx, s.client, s.keys(b), streamArgs(s.dryRunHead(), b.Records)...).Text()
	})
	return err
}

// dryRunInPieces tests whether Redis accepts as many bytes as the batch has, when they come in small requests on one
// connection. The requests are dry runs: they store nothing.
func (s *Sink) dryRunInPieces(ctx context.Context, b *envelope.Batch) error {
	_, err := s.await(ctx, b, func(ctx context.Context) (string, error) {
		keys := s.keys(b)
		args := append(streamArgs(s.dryRunHead(), nil), make([]byte, smallRequest))
		// Make one call outside the pipeline first. That call loads the Lua script into Redis, which a pipeline cannot
		// do.
		if err := s.script.Run(ctx, s.client, keys, args...).Err(); err != nil {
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
