package standin

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
)

// Mirror serves a folder with a stand-in kubelet of each version, laid out like dl.k8s.io. The last version given for
// a minor counts as its newest patch. The caller closes the server.
func Mirror(dir string, versions ...string) (*httptest.Server, error) {
	var errs []error
	for _, version := range versions {
		file := "/release/" + version + "/bin/linux/" + runtime.GOARCH + "/kubelet"
		minor := version[1:strings.LastIndex(version, ".")]
		errs = append(errs, Kubelet(dir, file, version), write(dir, "/release/stable-"+minor+".txt", version),
			write(dir, file+".sha256", fmt.Sprintf("%x", sha256.Sum256([]byte(script(version))))))
	}
	return httptest.NewServer(http.FileServer(http.Dir(dir))), errors.Join(errs...)
}
