package full

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/kubelet/binaries"
	"kubelet-switch/switcher/internal/preflight/rehearsal/full/judge"
	"kubelet-switch/switcher/internal/sys/atomicfile"
	"kubelet-switch/switcher/internal/sys/cri"
	"kubelet-switch/switcher/internal/sys/host"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/sandbox/child"
)

const (
	// resultsFile is in /run, so no result outlives the boot. Only root may read it, since it quotes a kubelet.
	resultsFile = paths.Run + "/rehearsed.json"
	keptResults = 4
)

// result is that of an earlier rehearsal in which the kubelet has started.
type result struct {
	Inputs  string
	Time    time.Time
	Outcome judge.Outcome
}

func results() (all []result) {
	data, _ := paths.Host.Read(resultsFile)
	_ = json.Unmarshal(data, &all) // without them, the kubelet is started
	return all
}

func recall(inputs string, since time.Time) (judge.Outcome, bool) {
	for _, r := range results() {
		if r.Inputs == inputs && r.Time.After(since) && r.Time.Before(time.Now()) {
			return r.Outcome, true
		}
	}
	return judge.Outcome{}, false
}

func remember(inputs string, outcome judge.Outcome) {
	all := slices.DeleteFunc(results(), func(r result) bool { return r.Inputs == inputs })
	data, _ := json.Marshal(append(all[max(0, len(all)+1-keptResults):], result{inputs, time.Now(), outcome}))
	_ = atomicfile.Write(resultsFile, data, 0o600) // at worst the kubelet is started again
}

// digest covers the kubelet, its sandbox, the runtime's pods, the cluster's objects, and what a kubelet reads of the host.
func (r *rehearsal) digest(runtime cri.Runtime) string {
	const format = 1
	view, sum := r.view, sha256.New()
	view.Program, view.Limit, view.Memory, view.Files = r.Build, 0, 0, maps.Clone(view.Files)
	maps.DeleteFunc(view.Files, func(_ string, data []byte) bool {
		return bytes.Equal(data, r.identity.kubeconfig) || bytes.Equal(data, r.identity.pem) // these are new each time
	})
	_, _ = fmt.Fprintf(sum, "%d %q %+v %+v %t %v\n", format, r.NodeName, runtime, r.record.Before, r.record.ManifestsChanged, host.Surroundings(r.Launch.KubeletDir()))
	_ = json.NewEncoder(sum).Encode(view) // it has only plain fields
	if r.cluster != nil {
		_, _ = sum.Write(r.cluster.Shown())
	}
	// The programs that a kubelet looks for show in the times of their folders. /etc has its users, resolver and machine id.
	folders := filepath.SplitList(strings.TrimPrefix(child.SystemPath, "PATH="))
	for _, file := range slices.Concat(folders, r.filesIn("/etc"), r.filesIn(view.Shown...), view.Shown) {
		info, err := r.Roots.Stat(file)
		_, _ = fmt.Fprintln(sum, file, err == nil)
		if err == nil && (info.IsDir() || info.Size() > 0) { // a file in /proc has no size, and new times for each process
			_, _ = fmt.Fprintln(sum, binaries.IDOf(info))
		}
	}
	return hex.EncodeToString(sum.Sum(nil))
}

// filesIn returns what is in some folders, other than folders.
func (r *rehearsal) filesIn(folders ...string) (files []string) {
	for _, dir := range folders {
		names, _ := r.Roots.List(dir) // a file has none
		for _, name := range names {
			if file := path.Join(dir, name); !r.Roots.IsDir(file) {
				files = append(files, file)
			}
		}
	}
	return files
}
