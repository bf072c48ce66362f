package kubeadm

import (
	"context"
	"path"
	"regexp"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/sys/atomicfile"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/vfs"
)

// DryRun is what kubeadm says that it would do.
type DryRun struct {
	// Files are those that it would write, by path.
	Files map[string][]byte
	// Objects are the YAML documents that it would send to the cluster.
	Objects [][]byte
	// RemovedFlags leave kubeadm-flags.env.
	RemovedFlags []string
	// Server is the one in kubelet.conf, before and after, if kubeadm would change it.
	Server []string
}

// DryRun makes a dry run of a step, and removes what kubeadm leaves behind.
func (k Program) DryRun(ctx context.Context, c Call) (DryRun, error) {
	dir, err := k.scratch()
	if err != nil {
		return DryRun{}, err
	}
	defer func() { _ = vfs.RemoveAll(dir) }()
	defer k.removeLeftovers(Backups(k.observer.Roots))
	c.Env, c.Args = []string{"KUBEADM_UPGRADE_DRYRUN_DIR=" + dir}, append(slices.Clip(c.Args), "--dry-run")
	out, err := k.output(ctx, c)
	return ParseDryRun(out), err
}

// scratch makes a folder that only root can read, and returns its path on this machine.
func (k Program) scratch() (string, error) {
	run, err := k.observer.Roots.Resolve(paths.Run)
	if err == nil {
		err = atomicfile.MakeDir(run)
	}
	if err != nil {
		return "", err
	}
	dir := vfs.TempName(run + "/kubeadm-")
	return dir, vfs.Mkdir(dir, 0o700)
}

// removeLeftovers removes the folders that some releases make among the backups in a dry run, whatever the variable says.
func (k Program) removeLeftovers(earlier []string) {
	for _, dir := range Backups(k.observer.Roots) {
		resolved, err := k.observer.Roots.Entry(dir)
		switch name := path.Base(dir); {
		case err != nil || slices.Contains(earlier, dir):
		case strings.HasPrefix(name, "kubeadm-upgrade-dryrun"):
			_ = vfs.RemoveAll(resolved)
		case strings.HasPrefix(name, "kubeadm-kubelet-config"):
			_ = vfs.Remove(resolved) // fails for a real run's, which is not empty
		}
	}
}

// Backups lists kubeadm's folders of backups.
func Backups(roots paths.Roots) []string {
	names, _ := roots.List(paths.KubeadmBackups)
	for i, name := range names {
		names[i] = path.Join(paths.KubeadmBackups, name)
	}
	return names
}

// ParseDryRun reads kubeadm's output. A document ends where the next message begins. Older releases indent documents, and some
// begin a message in the middle of a line.
func ParseDryRun(out string) DryRun {
	writes := regexp.MustCompile(`^\[(?:.*\[)?dryrun\] Would write file "(.*)" with content:`)
	removes := regexp.MustCompile(`^\[dryrun\] Would remove unwanted kubelet flags \[(.*)\]`)
	moves := regexp.MustCompile(`^\[dryrun\] Would change the Server URL from "(.*)" to "(.*)" in `)
	d := DryRun{Files: map[string][]byte{}}
	var take func(line string)
	for line := range strings.Lines(strings.ReplaceAll("\n"+out, "\n---", "\n---\n")) { // a patched object follows its dashes at once
		if !strings.HasPrefix(line, "[") && line != "---\n" {
			if take != nil {
				take(strings.TrimPrefix(line, "\t"))
			}
			continue
		}
		take = nil
		if m := removes.FindStringSubmatch(line); m != nil {
			d.RemovedFlags = append(d.RemovedFlags, strings.Fields(m[1])...)
		} else if m := moves.FindStringSubmatch(line); m != nil {
			d.Server = m[1:]
		} else if m := writes.FindStringSubmatch(line); m != nil {
			delete(d.Files, m[1])
			take = func(line string) { d.Files[m[1]] = append(d.Files[m[1]], line...) }
		} else if line == "---\n" || strings.HasPrefix(line, "[dryrun] Attached object") {
			d.Objects = append(d.Objects, nil)
			take = func(line string) { d.Objects[len(d.Objects)-1] = append(d.Objects[len(d.Objects)-1], line...) }
		}
	}
	return d
}

// Defaults returns the kubelet configuration that kubeadm uses if a cluster sets nothing.
func (k Program) Defaults(ctx context.Context) ([]byte, error) {
	out, err := k.output(ctx, Call{Args: []string{"config", "print", "init-defaults", "--component-configs=KubeletConfiguration"}})
	documents := strings.Split(out, "\n---\n")
	return []byte(documents[len(documents)-1]), err
}
