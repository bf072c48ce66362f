package full

import (
	"bytes"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/preflight/rehearsal/full/judge"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/sandbox/child"
)

// ownLock replaces the path in --lock-file. With --exit-on-lock-contention, the live kubelet exits as soon as
// anything opens the real lock file.
const ownLock = "/run/kubelet-rehearsal.lock"

// logFlags would send the log elsewhere, or filter it.
var logFlags = []string{"log-file", "log-dir", "logtostderr", "alsologtostderr", "skip-headers", "vmodule"}

// arguments returns the node's arguments without those that can't work in the sandbox. A setting is removed only if its
// value is valid, and the kubelet's default then suits the sandbox. So no flag is added that a later kubelet may lack.
func arguments(l launch.Launch) []string {
	args := launch.Texts(l.Args)
	for _, f := range slices.Backward(l.Flags()) {
		switch {
		case f.Name == "lock-file":
			args = slices.Replace(args, f.First, f.Last+1, "--lock-file="+ownLock)
		case f.Name == "cgroup-driver" && f.Value == "systemd", f.Name == "logging-format" && f.Value == "json", slices.Contains(logFlags, f.Name):
			args = slices.Delete(args, f.First, f.Last+1)
		}
	}
	return withLast(args, "--v="+judge.Verbosity)
}

// isVerbatim reports whether a kubelet that starts in the sandbox has accepted all of the node's settings. The one that may be missing is
// cgroupDriver: systemd in a file, which every kubelet accepts. A last flag without a value could take the added one for that.
func isVerbatim(spec Spec) bool {
	given, shown := spec.Launch, withoutNewFolders(spec.Launch, spec.Roots)
	args := launch.Texts(given.Args)
	if len(args) == 0 || !strings.Contains(args[len(args)-1], "=") || !slices.Equal(arguments(shown), append(args, "--v="+judge.Verbosity)) {
		return false
	}
	return slices.EqualFunc(given.Configs, shown.Configs, func(a, b launch.Config) bool { return bytes.Equal(a.Data, b.Data) && !logsJSON(a) })
}

func logsJSON(c launch.Config) bool {
	f, ok := c.Field("logging.format")
	return ok && f.Value.Value == "json"
}

// withLast adds a flag that overrides the others. It goes before any "--": after that it would be a positional argument,
// which is fatal.
func withLast(args []string, flag string) []string {
	end := slices.Index(args, "--")
	if end < 0 {
		end = len(args)
	}
	return slices.Insert(args, end, flag)
}

// configuration returns one of the node's configuration files without the settings that can't work in the sandbox.
func configuration(c launch.Config) []byte {
	if f, ok := c.Field("cgroupDriver"); ok && f.Value.Value == "systemd" {
		c = c.Without("cgroupDriver")
	}
	if logsJSON(c) {
		c = c.Without("logging.format")
	}
	return c.Data
}

func environment(l launch.Launch) []string {
	// The kubelet would look for systemd's watchdog.
	env := slices.DeleteFunc(l.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "NOTIFY_SOCKET=") || strings.HasPrefix(v, "WATCHDOG_")
	})
	if _, set := l.LookupEnv("PATH"); !set {
		env = append(env, child.SystemPath)
	}
	return env
}

// values returns the values of all flags and configuration fields.
func values(l launch.Launch) []string {
	var all []string
	for _, f := range l.Flags() {
		all = append(all, f.Value)
	}
	for _, c := range l.Configs {
		for _, f := range c.Fields() {
			all = append(all, f.Value.Value)
		}
	}
	return all
}

// withoutNewFolders removes the settings that name a folder which the kubelet would have to create. It can't create
// one in the sandbox, and works just as well with its default.
func withoutNewFolders(l launch.Launch, roots paths.Roots) launch.Launch {
	if dir := l.Path("", "podLogsDir", ""); dir != "" && !roots.Exists(dir) {
		l = l.WithoutFields("podLogsDir")
	}
	if dir := l.Path("cert-dir", "", ""); dir != "" && !roots.Exists(dir) {
		l = l.WithoutFlags(l.Named("cert-dir"))
	}
	return l
}
