package redistest

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// These are the names of the Redis users that every test server has. Each user has only the permissions that
// docs/reference/redis.md lists for its job.
const (
	Dedupe    = "dedupe"
	Stream    = "stream"
	Condition = "condition"

	sentinelUser = "sentinel"
	password     = "acl-password"
)

// As adds the name and password of a test user, such as Dedupe, to a Redis URL. For a Sentinel URL, it also adds the
// login for the Sentinels.
func As(user, url string) string {
	if strings.Contains(url, "+sentinel://") {
		url += "?sentinel_username=" + sentinelUser + "&sentinel_password=" + password
	}
	return strings.Replace(url, "://", "://"+user+":"+password+"@", 1)
}

// WithQuery appends query parameters to a URL, whether or not the URL already has a query string.
func WithQuery(url, query string) string {
	if strings.Contains(url, "?") {
		return url + "&" + query
	}
	return url + "?" + query
}

// userConfig returns the lines of a Redis config file that create the given users.
func userConfig(t testing.TB, users ...string) (config string) {
	t.Helper()
	page := manual(t)
	for _, user := range users {
		rules := regexp.MustCompile(`(?m)^ACL SETUSER ` + user + ` on >PASSWORD (.+?)\r?$`).FindStringSubmatch(page)
		require.NotNil(t, rules, "docs/reference/redis.md has no permissions for %s", user)
		config += fmt.Sprintf("user %s on >%s %s\n", user, password, rules[1])
	}
	return config
}

// manual returns the text of docs/reference/redis.md. It looks for the file in each parent of the test's directory,
// the nearest first.
func manual(t testing.TB) string {
	t.Helper()
	dir, err := os.Getwd()
	require.NoError(t, err)
	for ; ; dir = filepath.Dir(dir) {
		page, err := os.ReadFile(filepath.Join(dir, "docs", "reference", "redis.md"))
		if err == nil || dir == filepath.Dir(dir) {
			require.NoError(t, err)
			return string(page)
		}
	}
}

// RequireNoDenials fails the test if Redis has refused any command for lack of permission. A test could otherwise miss
// such a refusal, because the Redis client hides some of them and uses a slower method instead.
func (s *Server) RequireNoDenials() {
	s.t.Helper()
	require.Empty(s.t, s.Do("acl", "log"))
}
