package admin

import (
	"fmt"
	"log/slog"
	"net/http"
	"strconv"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/connect/secure"
	"github.com/relay/relay/transport"
)

// ForHeadOffice returns the handler with which a site answers its head office. It passes the requests that the site
// allows to adminAPI. remote returns the site's present setting admin.remote.
//
// These requests have no token. They are trusted because they come on a connection that the site opened.
func ForHeadOffice(adminAPI http.Handler, site string, remote func() string, logger *slog.Logger) http.Handler {
	var asked requestLog
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A malformed header gives an empty name. The name is only shown, and allows nothing.
		caller, _ := strconv.Unquote(r.Header.Get(callerHeader))
		caller = fmt.Sprintf("%.200s", caller)
		allowed := remote()
		readOnly := allowed != api.RemoteWrite || r.Header.Get(readOnlyHeader) != ""

		var refusal string
		switch {
		case allowed == api.RemoteOff:
			refusal = "does not allow admin requests from head office: set admin.remote to read or write in its config"
		case readOnly && !onlyReads(r):
			refusal = "lets head office only read: set admin.remote to write in its config"
		}
		if refusal != "" {
			asked.log(logger, "refused an admin request from head office", r, caller, site)
			transport.WriteProblem(w, http.StatusForbidden, fmt.Sprintf("site %q %s", site, refusal))
			return
		}
		asked.log(logger, "serving an admin request from head office", r, caller, site)
		adminAPI.ServeHTTP(w, r.WithContext(secure.WithCaller(r.Context(), caller, readOnly)))
	})
}
