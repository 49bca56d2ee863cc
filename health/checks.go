package health

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"syscall"
)

// maxDrain is the size of the largest response body that an HTTP check reads and discards. Reading the body to its end
// lets the connection be reused.
const maxDrain = 64 << 10

// HTTP returns a check that is true when a GET of target gets a 2xx answer. Any other
// status is false, and a redirect is not followed. With no answer, the check cannot be
// evaluated.
func HTTP(client *http.Client, target string) Check {
	direct := *client
	direct.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }

	return checkFunc(func(ctx context.Context) Result {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
		if err != nil || req.URL.Host == "" {
			// The parser's error is not shown, because it quotes the URL with its
			// secrets.
			return unknown("http", errors.New("the URL is not valid"))
		}
		name := "GET " + req.URL.Scheme + "://" + req.URL.Host
		resp, err := direct.Do(req)
		if err != nil {
			if withURL, ok := errors.AsType[*url.Error](err); ok {
				err = withURL.Err
			}
			return unknown(name, err)
		}
		defer resp.Body.Close()
		// Read the body, so that the connection can be reused. Skip a body of unknown length, because it may be a
		// stream that never ends.
		if resp.ContentLength > 0 && resp.ContentLength <= maxDrain {
			_, _ = io.Copy(io.Discard, resp.Body)
		}
		return found(resp.StatusCode/100 == 2, "%s answered %d", name, resp.StatusCode)
	})
}

// TCP returns a check that is true when addr accepts a connection, and false when addr
// refuses it. After any other failure, such as a timeout or an unknown host, the check
// cannot be evaluated.
func TCP(dial func(ctx context.Context, network, addr string) (net.Conn, error), addr string) Check {
	name := "tcp " + addr
	return checkFunc(func(ctx context.Context) Result {
		conn, err := dial(ctx, "tcp", addr)
		switch {
		case errors.Is(err, errRefused):
			return found(false, "%s refuses connections", name)
		case err != nil:
			return unknown(name, err)
		}
		_ = conn.Close()
		return found(true, "%s accepts connections", name)
	})
}

// File returns a check that is true when path exists.
func File(path string) Check {
	name := "file " + path
	return checkFunc(func(context.Context) Result {
		_, err := os.Stat(path)
		switch {
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
			return found(false, "%s does not exist", name)
		case err != nil:
			return unknown(name, errors.Unwrap(err))
		}
		return found(true, "%s exists", name)
	})
}

// Exec returns a check that runs argv, with no shell, and is true when the program
// exits with status 0. The check cannot be evaluated if the program does not start, or
// is killed because the context ends. Output goes to the null device, so a child
// process cannot keep a pipe open.
func Exec(argv []string) Check {
	return checkFunc(func(ctx context.Context) Result {
		if len(argv) == 0 {
			return unknown("exec", errors.New("no command is given"))
		}
		name := "exec " + argv[0]
		cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
		killChildrenToo(cmd)
		err := cmd.Run()
		if err != nil && ctx.Err() != nil {
			return unknown(name, ctx.Err())
		}
		if state := cmd.ProcessState; state != nil && state.Exited() {
			return found(state.Success(), "%s exited with status %d", name, state.ExitCode())
		}
		return unknown(name, err)
	})
}

// Redis returns a check that is true when key exists and, unless equals is nil, has
// that value. Errors from get are shown to users, so they must contain no secret.
func Redis(
	get func(ctx context.Context, key string) (value string, found bool, err error),
	key string,
	equals *string,
) Check {
	name := fmt.Sprintf("redis key %q", key)
	return checkFunc(func(ctx context.Context) Result {
		value, exists, err := get(ctx, key)
		switch {
		case err != nil:
			return unknown(name, err)
		case !exists:
			return found(false, "%s does not exist", name)
		case equals == nil:
			return found(true, "%s exists", name)
		case value != *equals:
			return found(false, "%s does not have the expected value", name)
		}
		return found(true, "%s has the expected value", name)
	})
}

// Func returns a check that is true when fn returns nil. An error means that the check
// could not be evaluated. The error is shown to users, so it must contain no secret.
func Func(name string, fn func(context.Context) error) Check {
	return checkFunc(func(ctx context.Context) Result {
		if err := fn(ctx); err != nil {
			return unknown(name, err)
		}
		return found(true, "%s passed", name)
	})
}
