package launch

import (
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/sys/paths"
)

// UnitName is the kubelet's systemd unit.
const UnitName = "kubelet.service"

// Unit is the part of kubelet.service that determines the command line, before any expansion.
type Unit struct {
	Commands    []Command // ExecStart
	Environment []Arg     // NAME=value
	EnvFiles    []EnvFile
	Unset       []string // UnsetEnvironment: NAME, or NAME=value
	// Dir is WorkingDirectory as it is written, such as -/srv or ~.
	Dir           Arg
	Type, Restart Arg

	before     []Arg    // the first word of each ExecStartPre
	conditions []string // ConditionPathExists
	// faults are lines for which systemd refuses the whole unit.
	faults []finding.Finding
}

// Command is one ExecStart.
type Command struct {
	Words []Arg // the program first
	// literal is true for the prefix ":", which disables variable expansion.
	literal bool
	// written is the ExecStart value before specifiers are expanded.
	written string
}

type EnvFile struct {
	Path     string // may be a pattern
	Optional bool
}

// Oneshot is true for Type=oneshot, where the start doesn't finish until the commands have exited.
func (u Unit) Oneshot() bool { return u.Type.Text == "oneshot" }

// ReadUnit reads kubelet.service and its drop-ins. If they define no command, it assumes kubeadm's command line, with
// the distribution's program and its file of extra arguments.
func ReadUnit(tree Tree, program, extraArgs string) (Unit, error) {
	var r unitReader
	main, files := unitFiles(tree)
	if main != "" {
		files = slices.Insert(files, 0, main)
		r.noCommandAt = finding.Source{File: main}
	}
	for _, name := range files {
		data, err := tree.Read(name)
		if err != nil {
			return Unit{}, err
		}
		if name == main && len(data) == 0 {
			r.refuse(r.noCommandAt, "it is masked", "run: systemctl unmask kubelet")
		}
		r.parse(name, data)
	}
	if len(r.Commands) == 0 {
		if r.noCommandAt.File != "" && len(r.faults) == 0 {
			r.refuse(r.noCommandAt, "it has no ExecStart", "add one that starts "+program)
		}
		r.byConvention(tree, program, extraArgs)
	}
	return r.Unit, nil
}

// unitFiles returns the unit's own file, or "", and its drop-ins.
func unitFiles(tree Tree) (main string, more []string) {
	dirs := slices.DeleteFunc(slices.Clone(paths.UnitDirs), func(dir string) bool { return !tree.IsDir(dir) })
	for _, dir := range dirs {
		// A unit is masked by a symlink to /dev/null, which may not exist in a tree.
		if file := dir + "/" + UnitName; tree.Exists(file) || tree.Link(file) == os.DevNull {
			return file, dropIns(tree, dirs, file)
		}
	}
	return "", dropIns(tree, dirs, "")
}

// DropIns returns the drop-ins of kubelet.service.
func DropIns(tree Tree) []string {
	_, files := unitFiles(tree)
	return files
}

// dropIns returns the drop-ins in the order they apply. If several have the same name, the highest precedence wins.
func dropIns(tree Tree, dirs []string, main string) []string {
	byName := map[string]string{}
	for _, group := range [][]string{withPrefixes(aliased(tree, main)), {UnitName}, {"service"}} {
		for _, dir := range dirs {
			for _, unit := range group {
				folder := path.Join(dir, unit+".d")
				names, _ := tree.List(folder) // systemd also skips a folder that it can't read
				for _, name := range names {
					if strings.HasSuffix(name, ".conf") && !strings.HasPrefix(name, ".") && byName[name] == "" {
						byName[name] = path.Join(folder, name)
					}
				}
			}
		}
	}
	var files []string
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		files = append(files, byName[name])
	}
	return files
}

// aliased returns the unit that kubelet.service is an alias of, or "".
func aliased(tree Tree, main string) string {
	target := tree.Link(main)
	if path.Ext(target) != ".service" || !slices.Contains(paths.UnitDirs, path.Dir(target)) {
		return ""
	}
	return path.Base(target)
}

// withPrefixes returns a-b-c.service, a-b-.service and a-.service. A name with no dash has no prefix.
func withPrefixes(unit string) []string {
	if unit == "" {
		return nil
	}
	names := []string{unit}
	for i := len(unit) - 1; i > 0; i-- {
		if unit[i] == '-' {
			names = append(names, unit[:i+1]+".service")
		}
	}
	return names
}

func (r *unitReader) byConvention(tree Tree, program, extraArgs string) {
	command := program + " --kubeconfig=" + paths.Kubeconfig
	if tree.Exists(paths.KubeletConfig) {
		command += " --config=" + paths.KubeletConfig
	}
	r.addCommands(Arg{Text: command + " $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS"})
	r.EnvFiles = append([]EnvFile{{paths.KubeadmFlags, true}, {extraArgs, true}}, r.EnvFiles...)
}

// command returns the ExecStart that starts the kubelet. Only Type=oneshot may have more than one.
func (u Unit) command() Command {
	for _, c := range slices.Backward(u.Commands) {
		if strings.HasPrefix(path.Base(c.Words[0].Text), "kubelet") {
			return c
		}
	}
	if len(u.Commands) == 0 {
		return Command{}
	}
	return u.Commands[len(u.Commands)-1]
}

func refusal(at finding.Source, why, hint string) finding.Finding {
	return finding.Config.Error("systemd refuses to start " + UnitName + ": " + why).At(at).WithHint(hint)
}

// problems says why systemd would not load the unit.
func (u Unit) problems() []finding.Finding {
	found := slices.Clone(u.faults)
	if len(u.Commands) > 1 && !u.Oneshot() {
		found = append(found, refusal(u.Commands[1].Words[0].Source, "it has more than one ExecStart", "put an empty ExecStart= before this one"))
	}
	if u.Oneshot() && (u.Restart.Text == "always" || u.Restart.Text == "on-success") {
		found = append(found, refusal(u.Type.Source, "Type=oneshot can't be combined with Restart="+u.Restart.Text, "remove Type=oneshot"))
	}
	return found
}
