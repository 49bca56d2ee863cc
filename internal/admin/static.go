package admin

import (
	"embed"
	"fmt"
	"io/fs"
	"net/http"
	"strings"

	"github.com/relay/relay/transport"
)

//go:embed openapi.yaml dashboard/*.html dashboard/*.css dashboard/*.js dashboard/*.svg
var static embed.FS

// contentSecurityPolicy lets the dashboard load only its own files, and forbids its scripts to turn any string into
// HTML.
const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; " +
	"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
	"require-trusted-types-for 'script'"

// Public reports whether r needs no token. That is so for a GET or HEAD of a static file, which is the same on every
// node: a file of the dashboard, or openapi.yaml.
func Public(r *http.Request) bool {
	return staticFile(r.URL.Path) != "" && (r.Method == http.MethodGet || r.Method == http.MethodHead)
}

// staticFile returns the name of the file that is served at path, or "".
func staticFile(path string) string {
	if path == "/" {
		return "dashboard/index.html"
	}
	name := strings.TrimPrefix(path, "/")
	if info, err := fs.Stat(static, name); err != nil || info.IsDir() {
		return ""
	}
	return name
}

func serveStatic(w http.ResponseWriter, r *http.Request) {
	switch name := staticFile(r.URL.Path); {
	case name == "":
		transport.WriteProblem(w, http.StatusNotFound,
			fmt.Sprintf("the admin API has no %.80q: /openapi.yaml lists its endpoints", r.URL.Path))
	case !Public(r):
		wrongMethod(http.MethodGet)(w, r)
	default:
		if name == "openapi.yaml" {
			w.Header().Set("Content-Type", "application/yaml")
		}
		http.ServeFileFS(w, r, static, name)
	}
}
