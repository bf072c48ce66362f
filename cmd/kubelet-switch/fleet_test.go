package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/rogpeppe/go-internal/testscript"

	"kubelet-switch/internal/standin"
)

type standInNode struct {
	Metadata struct {
		Name        string            `json:"name"`
		Annotations map[string]string `json:"annotations"`
	} `json:"metadata"`
	Status struct {
		NodeInfo struct {
			KubeletVersion string `json:"kubeletVersion"`
		} `json:"nodeInfo"`
		Conditions []map[string]string `json:"conditions"`
	} `json:"status"`
}

// cluster VERSION FILE is like join, but also serves Nodes. Each line of the file has a name, a kubelet version and a
// verdict; the first line is the tree's own node. A name may end in =False or =Unknown, for its Ready condition. The
// server lists two Nodes per page, and treats a label selector as a name prefix.
func cluster(ts *testscript.TestScript, _ bool, args []string) {
	var mu sync.Mutex
	var nodes []standInNode
	for line := range strings.Lines(ts.ReadFile(args[1])) {
		var n standInNode
		words := strings.SplitN(strings.TrimSpace(line)+"  ", " ", 3)
		name, ready, _ := strings.Cut(words[0], "=")
		n.Metadata.Name, n.Status.NodeInfo.KubeletVersion = name, words[1]
		n.Status.Conditions = []map[string]string{{"type": "DiskPressure", "status": "False"}, {"type": "Ready", "status": cmp.Or(ready, "True")}}
		n.Metadata.Annotations = map[string]string{"kubelet-switch/verdict": strings.TrimSpace(words[2])}
		nodes = append(nodes, n)
	}
	server, err := standin.Join(ts.MkAbs("."), args[0])
	ts.Defer(server.Close)
	ts.Check(err)
	routes, _ := server.Config.Handler.(*http.ServeMux)
	routes.HandleFunc("/api/v1/nodes/{own}", func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		var patch standInNode
		_ = json.NewDecoder(r.Body).Decode(&patch) // a GET has none
		maps.Copy(nodes[0].Metadata.Annotations, patch.Metadata.Annotations)
		_ = json.NewEncoder(w).Encode(nodes[0])
	})
	routes.HandleFunc("GET /api/v1/nodes", func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		matches := slices.DeleteFunc(slices.Clone(nodes), func(n standInNode) bool { return !strings.HasPrefix(n.Metadata.Name, r.FormValue("labelSelector")) })
		from, _ := strconv.Atoi(r.FormValue("continue"))
		to, next := len(matches), ""
		if from+2 < to {
			to, next = from+2, strconv.Itoa(from+2)
		}
		items, _ := json.Marshal(matches[from:to])
		_, _ = fmt.Fprintf(w, `{"metadata": {"continue": %q}, "items": %s}`, next, items)
	})
}
