package full

import (
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/preflight/rehearsal/full/judge"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/sandbox/child"
)

// ownLock takes the place of --lock-file. With --exit-on-lock-contention, the live kubelet exits as soon as
// anything opens the real one.
const ownLock = "/run/kubelet-rehearsal.lock"

// logFlags would send the log elsewhere, or filter it.
var logFlags = []string{"log-file", "log-dir", "logtostderr", "alsologtostderr", "skip-headers", "vmodule"}

// arguments are the node's, less what the sandbox can't have. A setting is taken out only where its value is
// sound, and the kubelet's default is then what we need; so no flag is added that a later kubelet may lack.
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
	// Ours must be the last flag. After "--" it would be a stray word, of which the kubelet dies.
	end := slices.Index(args, "--")
	if end < 0 {
		end = len(args)
	}
	return slices.Insert(args, end, "--v="+judge.Verbosity)
}

// configuration is a file of the node's, less what the sandbox can't have.
func configuration(c launch.Config) []byte {
	if f, ok := c.Field("cgroupDriver"); ok && f.Value.Value == "systemd" {
		c = c.Without("cgroupDriver")
	}
	if f, ok := c.Field("logging.format"); ok && f.Value.Value == "json" {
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

// values are all that the flags and the configuration's fields are set to.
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

// withoutNewFolders takes out the settings that name a folder which the kubelet would have to make. It can't
// in the sandbox, and does as well with its default.
func withoutNewFolders(l launch.Launch, roots paths.Roots) launch.Launch {
	if dir := l.Path("", "podLogsDir", ""); dir != "" && !roots.Exists(dir) {
		l = l.WithoutFields("podLogsDir")
	}
	if dir := l.Path("cert-dir", "", ""); dir != "" && !roots.Exists(dir) {
		l = l.WithoutFlags(l.Named("cert-dir"))
	}
	return l
}
