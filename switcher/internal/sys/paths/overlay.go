package paths

import (
	"io/fs"
	"path"
	"slices"
	"strings"
)

// Overlay is a view of a tree with some files replaced. A nil entry in Files means that the file is deleted.
type Overlay struct {
	Roots
	Files map[string][]byte
}

func (o Overlay) Read(file string) ([]byte, error) {
	data, replaced := o.Files[file]
	switch {
	case !replaced:
		return o.Roots.Read(file)
	case data == nil:
		return nil, &fs.PathError{Op: "open", Path: file, Err: fs.ErrNotExist}
	}
	return data, nil
}

func (o Overlay) Exists(file string) bool {
	if data, replaced := o.Files[file]; replaced {
		return data != nil
	}
	return o.Roots.Exists(file) || o.adds(file)
}

func (o Overlay) IsDir(dir string) bool { return o.Roots.IsDir(dir) || o.adds(dir) }

// adds reports whether one of the replaced files is below a folder.
func (o Overlay) adds(dir string) bool {
	for file, data := range o.Files {
		if data != nil && strings.HasPrefix(file, dir+"/") {
			return true
		}
	}
	return false
}

func (o Overlay) List(dir string) ([]string, error) {
	names, err := o.Roots.List(dir)
	for file, data := range o.Files {
		if path.Dir(file) != dir {
			continue
		}
		names = slices.DeleteFunc(names, func(name string) bool { return name == path.Base(file) })
		if data != nil {
			names = append(names, path.Base(file))
		}
	}
	slices.Sort(names)
	return names, err
}
