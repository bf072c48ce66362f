// Package scripts finds the site's scripts, and says which of them only root can have written.
package scripts

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"

	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/vfs"
)

// Folder has the scripts for one moment of a switch.
type Folder string

const (
	BeforeDrain   Folder = "before-drain.d"
	BeforeRestart Folder = "before-restart.d"
	AfterSwitch   Folder = "after-switch.d"
)

// Folders are in the order of a switch.
var Folders = []Folder{BeforeDrain, BeforeRestart, AfterSwitch}

// Script is one executable file.
type Script struct {
	Path string
	// Unsafe says why it must not run.
	Unsafe string
}

// List returns the scripts of some folders, each in the order of their names. It skips files that are not executable, hidden
// ones, and what editors and package managers leave behind.
func List(roots paths.Roots, folders ...Folder) (all []Script) {
	for _, folder := range folders {
		dir := path.Join(paths.Scripts, string(folder))
		names, err := roots.List(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			all = append(all, Script{dir, err.Error()})
		}
		for _, name := range names {
			extension := path.Ext(name)
			if name[0] == '.' || strings.HasSuffix(name, "~") || strings.HasPrefix(extension, ".dpkg-") || strings.HasPrefix(extension, ".rpm") {
				continue
			}
			file := path.Join(dir, name)
			switch info, err := stat(roots, file); {
			case err != nil:
				all = append(all, Script{file, "it can't be read"})
			case info.Mode().IsRegular() && info.Mode()&0o111 != 0:
				all = append(all, Script{file, whyUnsafe(roots, file)})
			}
		}
	}
	return all
}

func stat(roots paths.Roots, file string) (fs.FileInfo, error) {
	resolved, err := roots.Resolve(file)
	if err != nil {
		return nil, err
	}
	return vfs.Stat(resolved)
}

// whyUnsafe checks a file and each folder above it, and the same for the target of each symlink on the way.
func whyUnsafe(roots paths.Roots, file string) string {
	owner := uint32(0)
	if roots != paths.Host { // a tree is its user's
		owner = uint32(os.Geteuid())
	}
	for ; file != "/"; file = path.Dir(file) {
		entry, _ := roots.Entry(file) // stat reports a failure
		info, err := stat(roots, file)
		switch {
		case err != nil:
			return file + " can't be read"
		case info.Sys().(*syscall.Stat_t).Uid != owner:
			return "root does not own " + file
		case info.Mode()&0o022 != 0:
			return "others can write to " + file
		}
		if target := vfs.Link(entry); target != "" {
			if !path.IsAbs(target) {
				target = path.Join(path.Dir(file), target)
			}
			if why := whyUnsafe(roots, target); why != "" {
				return why
			}
		}
	}
	return ""
}
