package launch

import (
	"maps"
	"path"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/paths"
)

// UnitName is the kubelet's systemd unit.
const UnitName = "kubelet.service"

// Unit is the part of kubelet.service that makes the command line, before any expansion.
type Unit struct {
	Command     []Arg // ExecStart, the program first
	Environment []Arg // NAME=value
	EnvFiles    []EnvFile
}

type EnvFile struct {
	Path     string // may be a pattern
	Optional bool
}

// ReadUnit reads kubelet.service and its drop-ins. Where they give no command, it is kubeadm's, with
// the distribution's program and its file of extra arguments.
func ReadUnit(tree Tree, program, extraArgs string) (Unit, error) {
	var files []string
	dropIns := map[string]string{}
	for _, dir := range slices.Backward(paths.UnitDirs) {
		if tree.Exists(dir + "/" + UnitName) {
			files = []string{dir + "/" + UnitName}
		}
	}
	for _, folder := range []string{"service.d", UnitName + ".d"} {
		for _, dir := range slices.Backward(paths.UnitDirs) {
			names, _ := tree.List(dir + "/" + folder) // systemd too passes over a folder that it can't read
			for _, name := range names {
				if strings.HasSuffix(name, ".conf") && !strings.HasPrefix(name, ".") {
					dropIns[name] = path.Join(dir, folder, name)
				}
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(dropIns)) {
		files = append(files, dropIns[name])
	}
	var u Unit
	for _, file := range files {
		data, err := tree.Read(file)
		if err != nil {
			return Unit{}, err
		}
		u.parse(file, string(data))
	}
	if len(u.Command) == 0 {
		u.byConvention(tree, program, extraArgs)
	}
	return u, nil
}

func (u *Unit) byConvention(tree Tree, program, extraArgs string) {
	command := program + " --kubeconfig=" + paths.Kubeconfig
	if tree.Exists(paths.KubeletConfig) {
		command += " --config=" + paths.KubeletConfig
	}
	u.set("ExecStart", command+" $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS", finding.Source{})
	u.EnvFiles = append([]EnvFile{{paths.KubeadmFlags, true}, {extraArgs, true}}, u.EnvFiles...)
}

func (u *Unit) parse(file, data string) {
	var section, pending string
	var first int
	for i, line := range strings.Split(strings.TrimPrefix(data, "\ufeff")+"\n", "\n") {
		line = strings.TrimSuffix(line, "\r")
		if trimmed := strings.TrimSpace(line); strings.HasPrefix(trimmed, "#") || strings.HasPrefix(trimmed, ";") {
			continue
		}
		if pending == "" {
			first = i + 1
		}
		if backslashes := len(line) - len(strings.TrimRight(line, `\`)); backslashes%2 == 1 {
			pending += line[:len(line)-1] + " "
			continue
		}
		line, pending = strings.TrimSpace(pending+line), ""
		if strings.HasPrefix(line, "[") {
			section = line
		} else if key, value, ok := strings.Cut(line, "="); ok && section == "[Service]" {
			u.set(strings.TrimSpace(key), strings.TrimSpace(value), finding.Source{File: file, Line: first})
		}
	}
}

// specifiers are those that don't depend on the running system. Any other stays as it is written.
var specifiers = strings.NewReplacer("%%", "%", "%n", UnitName, "%N", "kubelet", "%p", "kubelet", "%t", "/run", "%S", "/var/lib", "%E", "/etc")

func (u *Unit) set(key, value string, source finding.Source) {
	value = specifiers.Replace(value)
	words := func(value string) (args []Arg) {
		for _, w := range plain(value, source).split(true) {
			args = append(args, w.arg())
		}
		return args
	}
	switch {
	case key == "ExecStart":
		program := strings.TrimLeft(value, "@-:+!")
		u.Command = words(program)
		if strings.Contains(value[:len(value)-len(program)], "@") && len(u.Command) > 1 {
			u.Command = slices.Delete(u.Command, 1, 2) // argv[0]
		}
	case key == "Environment" && value == "":
		u.Environment = nil
	case key == "Environment":
		u.Environment = append(u.Environment, words(value)...)
	case key == "EnvironmentFile" && value == "":
		u.EnvFiles = nil
	case key == "EnvironmentFile":
		file, optional := strings.CutPrefix(value, "-")
		u.EnvFiles = append(u.EnvFiles, EnvFile{file, optional})
	}
}

// Locate takes a unit as systemd has loaded it, and finds each word's place in the unit on disk.
// stale is true if the two differ, so that a daemon-reload or a reboot would change the command line.
func (u Unit) Locate(disk Unit) (located Unit, stale bool) {
	locate := func(loaded, written []Arg) []Arg {
		loaded = slices.Clone(loaded)
		for i, a := range loaded {
			for _, w := range written {
				if w.Text == a.Text {
					loaded[i].Source = w.Source
				}
			}
		}
		return loaded
	}
	located = Unit{locate(u.Command, disk.Command), locate(u.Environment, disk.Environment), u.EnvFiles}
	same := func(loaded, written string) bool { return loaded == written || strings.Contains(written, "%") }
	stale = !slices.EqualFunc(Texts(u.Command), Texts(disk.Command), same) ||
		!slices.EqualFunc(u.EnvFiles, disk.EnvFiles, func(a, b EnvFile) bool { return same(a.Path, b.Path) })
	loaded := variables(u.Environment)
	for name, written := range variables(disk.Environment) {
		stale = stale || !same(string(loaded[name].s), string(written.s))
	}
	return located, stale
}

func variables(assignments []Arg) map[string]text {
	env := map[string]text{}
	for _, a := range assignments {
		if name, value, ok := strings.Cut(a.Text, "="); ok && validName(name) {
			env[name] = plain(value, a.Source)
		}
	}
	return env
}
