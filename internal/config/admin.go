package config

import (
	"fmt"
	"strings"

	"github.com/relay/relay/internal/connect/secure"
)

// An AdminToken is a token for the admin API. The audit shows its name for each change that is made with it.
type AdminToken struct {
	Name  string `key:"name"`
	Token string `key:"token,secret"`
	// ReadOnly, if set, allows only the requests that change nothing.
	ReadOnly bool `key:"read_only"`
}

// hasToken reports whether the admin API refuses requests that have no token.
func (a *Admin) hasToken() bool { return a.Token != "" || len(a.Tokens) > 0 }

// checkAdminTokens checks that each admin token is valid, and that each token has one name and each name one token.
func (l *loader) checkAdminTokens(a *Admin) {
	l.require(token.MatchString(a.Token), "admin.token", tokenRule)
	l.require(token.MatchString(a.ReadToken), "admin.read_token", tokenRule)
	hasOtherToken := a.hasToken() && a.Token != a.ReadToken
	l.require(a.ReadToken == "" || hasOtherToken, "admin.read_token",
		"needs a different admin.token too, or its holders could change things")

	// reserved says, for each name that no listed token may have, what the name stands for.
	reserved := map[string]string{
		secure.Anonymous:               "a caller with no token",
		strings.ToLower(secure.Hangup): "the signal",
	}
	if a.Token != "" {
		reserved[secure.AdminName] = "admin.token"
	}
	if a.ReadToken != "" {
		reserved[secure.ReaderName] = "admin.read_token"
	}
	names := map[string]bool{}
	paths := map[string]string{a.Token: "admin.token", a.ReadToken: "admin.read_token"} // where each token is set

	for i, t := range a.Tokens {
		path := fmt.Sprintf("admin.tokens[%d]", i)
		l.checkName("token", path, t.Name, names)
		meaning := reserved[strings.ToLower(t.Name)]
		l.require(meaning == "", path+".name", "in the audit, %q stands for %s; choose another name", t.Name, meaning)
		if t.Token == "" {
			l.fail(path, "needs token or token_file")
			continue
		}
		l.require(token.MatchString(t.Token), path+".token", tokenRule)
		l.require(paths[t.Token] == "", path+".token",
			"is the same as %s; give each name its own token", paths[t.Token])
		l.require(t.Token != t.Name, path+".token", "is the same as its name, which the audit and the log show")
		paths[t.Token] = path + ".token"
	}
}
