package node

import (
	_ "embed" // for openAPI
	"net/http"
)

// openAPI describes what `listen` offers to programs. Its handlers are in the packages transport and inbox.
//
//go:embed openapi.yaml
var openAPI []byte

// serveOpenAPI returns a handler that serves the description to anyone, and passes other requests to rest.
func serveOpenAPI(rest http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/openapi.yaml" || r.Method != http.MethodGet && r.Method != http.MethodHead {
			rest.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/yaml")
		_, _ = w.Write(openAPI)
	})
}
