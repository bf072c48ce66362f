package apiproxy

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

// target is what a request is about. For /version and the like, it has only a path.
type target struct {
	path                                   string
	namespace, resource, name, subresource string
}

// segment can't be . or .., and needs no escaping.
const segment = `([a-zA-Z0-9][a-zA-Z0-9.:_-]*)`

// Compiled on first use: the loader is this same binary, and must start fast.
var resourcePath = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^/(?:api|apis/[a-z0-9][a-z0-9.-]*)/v\w+(?:/namespaces/` + segment + `)?(?:/` + segment + `(?:/` + segment + `(?:/` + segment + `)?)?)?$`)
})

func parsePath(path string) (target, bool) {
	path = strings.TrimSuffix(path, "/")
	if slices.Contains([]string{"/version", "/healthz", "/readyz", "/api", "/apis"}, path) {
		return target{path: path}, true
	}
	parts := resourcePath().FindStringSubmatch(path)
	if parts == nil {
		return target{}, false
	}
	return target{path, parts[1], parts[2], parts[3], parts[4]}, true
}

func (t target) object() string { return t.namespace + "/" + t.name }
