package switcher

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"kubelet-switch/packaging"
	"kubelet-switch/switcher/internal/atomicfile"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/inventory"
	"kubelet-switch/switcher/internal/kubever"
	"kubelet-switch/switcher/internal/paths"
	"kubelet-switch/switcher/internal/sysconfig"
	"kubelet-switch/systemd"
)

// hooks are the scripts that others call, each with a path that shows that its caller is there.
var hooks = []struct{ name, path, caller string }{
	{"zypp", paths.ZyppHook, paths.Zypper},
	{"tukit", paths.TukitHook, paths.Tukit},
	{"health-checker", paths.HealthHook, paths.HealthChecker},
}

// Installation is what Install or Uninstall did.
type Installation struct {
	OK       bool      `json:"ok"`
	Changed  bool      `json:"changed"`
	Findings []Finding `json:"findings"`
	// Paths were written or removed.
	Paths []string `json:"paths"`
}

// installer does each step that is still to do, until one fails.
type installer struct {
	*machine
	Installation
	err error
}

func (in *installer) step(file string, needed bool, do func() error) {
	if needed && in.err == nil {
		in.Paths, in.err = append(in.Paths, file), do()
	}
}

func (in *installer) put(file string, data []byte, mode fs.FileMode) {
	resolved, _ := in.roots.Resolve(file)
	old, _ := os.ReadFile(resolved)
	in.step(file, !slices.Equal(old, data), func() error { return in.write(file, data, mode) })
}

func installing(ctx context.Context, o Options, verb string, do func(*installer, node)) (Installation, error) {
	m, err := open(o)
	if err != nil {
		return Installation{}, err
	}
	defer m.close()
	unlock, err := m.store.Lock(ctx, newJob(o, goal{}, verb).String(), false)
	if err != nil {
		return Installation{}, err
	}
	defer unlock()
	n, err := m.observe(m.peek())
	if err != nil {
		return Installation{}, err
	}
	in := installer{machine: m, Installation: Installation{Findings: []Finding{}, Paths: []string{}}}
	do(&in, n)
	if in.OK, in.Changed = finding.OK(in.Findings), len(in.Paths) > 0; in.Changed && in.err == nil {
		in.err = m.reload()
	}
	return in.Installation, in.err
}

// Install puts the binary, the loader, the hooks and the units in place. It never restarts the kubelet.
func Install(ctx context.Context, o Options) (Installation, error) {
	self, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return Installation{}, err
	}
	return installing(ctx, o, "install", func(in *installer, n node) {
		program := paths.Program
		if in.readOnly() {
			in.Findings = append(in.Findings, finding.Config.Warning(paths.Bin+" is read-only, so the loader stays as it is, and updates are not guarded").
				WithHint("run: transactional-update pkg install kubelet-switch kubelet-switch-loader"))
			if !in.roots.Exists(program) {
				program = paths.Worker
				in.put(program, self, 0o700)
			}
		} else if in.installLoader(ctx, n, self); !finding.OK(in.Findings) {
			return
		}
		for _, unit := range systemd.Names() {
			if !in.roots.Exists(path.Join(paths.VendorUnits, unit)) {
				in.put(path.Join(paths.AdminUnits, unit), systemd.Unit(unit, program), 0o644)
			}
		}
		for _, unit := range []string{bootUnit, noticeTimer} {
			in.step(wantsLink(paths.AdminUnits, unit), !in.enabled(unit), func() error { return in.enable(unit) })
		}
		if st, err := in.store.Load(); err == nil && in.systemd != nil {
			n.Kubelets.Probe(ctx, n.Selected)
			in.settle(st, n)
			in.err = cmp.Or(in.err, in.systemd.Start(noticeTimer))
		}
	})
}

func (in *installer) readOnly() bool {
	bin, _ := in.roots.Resolve(paths.Bin)
	return errors.Is(unix.Access(bin, unix.W_OK), unix.EROFS)
}

func (in *installer) loaderIsOurs() bool {
	entry, _ := in.roots.Entry(paths.Loader)
	target, _ := os.Readlink(entry)
	return path.Base(target) == path.Base(paths.Program)
}

func (in *installer) installLoader(ctx context.Context, n node, self []byte) {
	entry, err := in.roots.Entry(paths.Loader)
	_, absent := os.Lstat(entry)
	ours := in.loaderIsOurs()
	if in.err = err; absent == nil && !ours {
		if in.Findings = in.disagreement(ctx, n); len(in.Findings) > 0 {
			return
		}
	}
	in.put(paths.Program, self, 0o755)
	in.step(paths.SavedLoader, absent == nil && !ours, func() error { return in.copyEntry(paths.Loader, paths.SavedLoader) })
	in.step(paths.Loader, !ours, func() error { return atomicfile.Symlink(path.Base(paths.Program), entry) })
	for _, h := range hooks {
		in.put(h.path, packaging.Hook(h.name), 0o755)
	}
}

// disagreement refuses a loader that would pick another kubelet than the old one does.
func (in *installer) disagreement(ctx context.Context, n node) []Finding {
	var old string
	if script, _ := in.roots.Read(paths.Loader); strings.HasPrefix(string(script), "#!") && strings.Contains(string(script), sysconfig.Key) {
		data, _ := in.disk.Read(paths.Sysconfig)
		value, known := sysconfig.ShellValue(data, n.Launch.LookupEnv)
		if !known && n.Selected.IsZero() {
			return []Finding{n.Unselected}
		} else if !in.roots.Exists(paths.Loader+value) || value == "" {
			return []Finding{} // it starts none, so nothing can get worse
		}
		old = value
	} else {
		program, _ := in.roots.Resolve(paths.Loader)
		version, _ := inventory.Ask(ctx, program)
		v, _ := kubever.Parse(version)
		if old = v.Minor.String(); old == "" {
			return []Finding{}
		}
	}
	if old == n.Selected.String() && n.Kubelets.Usable(n.Selected) {
		return []Finding{}
	}
	picks := n.Selected.String()
	if !n.Kubelets.Usable(n.Selected) {
		picks = "none"
	}
	return []Finding{finding.Sysconfig.Error(fmt.Sprintf("%s starts kubelet %s, and the new loader would start %s", paths.Loader, old, picks)).
		At(finding.Source{File: paths.Sysconfig}).WithHint(fmt.Sprintf("see that %s%s is installed, and that the file says %s=%[2]s", paths.Loader, old, sysconfig.Key))}
}

// copyEntry copies a file with its mode, or a symlink as it is written.
func (m *machine) copyEntry(from, to string) error {
	source, err := m.roots.Entry(from)
	if err != nil {
		return err
	}
	destination, err := m.roots.Entry(to)
	if err != nil {
		return err
	}
	if target, err := os.Readlink(source); err == nil {
		return atomicfile.Symlink(target, destination)
	}
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	data, err := os.ReadFile(source)
	if err != nil {
		return err
	}
	return atomicfile.Write(destination, data, info.Mode().Perm())
}

// Uninstall brings the old loader back, and takes out the units and hooks that no package owns.
// The binary, the settings and the history stay.
func Uninstall(ctx context.Context, o Options) (Installation, error) {
	return installing(ctx, o, "uninstall", func(in *installer, n node) {
		there := func(file string) bool {
			entry, _ := in.roots.Entry(file)
			_, err := os.Lstat(entry)
			return err == nil
		}
		ours, saved := in.loaderIsOurs(), there(paths.SavedLoader)
		if ours && !saved {
			in.Findings = append(in.Findings, finding.Config.Error("there is no old loader to bring back, and without "+paths.Loader+" no kubelet starts").
				WithHint("install openSUSE's in its place: zypper install kubernetes"+cmp.Or(n.Selected.String(), "1.X")+"-kubelet-common"))
			return
		}
		// The old loader must read the same kubelet from the file as ours does.
		data, _ := in.disk.Read(paths.Sysconfig)
		if value, _ := sysconfig.ShellValue(data, n.Launch.LookupEnv); ours && !n.Selected.IsZero() && value != n.Selected.String() {
			in.step(paths.Sysconfig, true, func() error {
				now := paths.Overlay{Roots: in.roots}
				tree, err := in.selecting(now, n.Selected, n, true)
				if err != nil {
					return err
				}
				return in.disk.Apply(in.changes(tree, now)[0])
			})
		}
		in.step(paths.Loader, ours, func() error { return in.copyEntry(paths.SavedLoader, paths.Loader) })
		in.step(paths.SavedLoader, saved, func() error { return in.remove(paths.SavedLoader) })
		for _, unit := range systemd.Names() {
			in.step(path.Join(paths.AdminUnits, unit), there(path.Join(paths.AdminUnits, unit)), func() error { return in.removeUnit(unit) })
		}
		for _, h := range hooks {
			in.step(h.path, there(h.path) && !there(path.Join(paths.VendorUnits, bootUnit)), func() error { return in.remove(h.path) })
		}
		in.step(paths.Notice, there(paths.Notice), func() error { return in.remove(paths.Notice) })
	})
}
