package main

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

const program = "kubelet-switch"

// machines has the architectures that Kubernetes releases a kubelet for.
var machines = map[string]elf.Machine{
	"amd64":   elf.EM_X86_64,
	"arm64":   elf.EM_AARCH64,
	"ppc64le": elf.EM_PPC64,
	"s390x":   elf.EM_S390,
}

// checkBinary refuses a binary that could not start alone in an image for arch.
func checkBinary(binary []byte, arch string) error {
	machine, ok := machines[arch]
	if !ok {
		return fmt.Errorf("unknown architecture; use one of %s", strings.Join(slices.Sorted(maps.Keys(machines)), ", "))
	}
	file, err := elf.NewFile(bytes.NewReader(binary))
	if err != nil {
		return fmt.Errorf("not a Linux program: %w", err)
	}
	if file.Machine != machine {
		return fmt.Errorf("built for %s; build it with GOARCH=%s", file.Machine, arch)
	}
	if slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return errors.New("dynamically linked; build it with CGO_ENABLED=0")
	}
	return nil
}

func newIndex(binaries map[string][]byte) (v1.ImageIndex, error) {
	var images []mutate.IndexAddendum
	for _, arch := range slices.Sorted(maps.Keys(binaries)) {
		platform := v1.Platform{OS: "linux", Architecture: arch}
		image, err := newImage(binaries[arch], platform)
		if err != nil {
			return nil, fmt.Errorf("image for %s: %w", arch, err)
		}
		images = append(images, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &platform}})
	}
	return mutate.AppendManifests(empty.Index, images...), nil
}

func newImage(binary []byte, platform v1.Platform) (v1.Image, error) {
	files, err := pack([]file{{program, 0o755, binary}})
	if err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files)), nil }
	layer, err := tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer))
	if err != nil {
		return nil, err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err := mutate.ConfigFile(base, &v1.ConfigFile{
		OS:           platform.OS,
		Architecture: platform.Architecture,
		RootFS:       v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{"/" + program},
			Env:        []string{"KUBELET_SWITCH_HOST=/host"},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, layer)
}

// newArchive returns an OCI layout as a tar file. containerd names only the
// entries of the layout's own index, so index is nested as its one entry.
func newArchive(index v1.ImageIndex, tag name.Tag) (archive []byte, err error) {
	dir, err := os.MkdirTemp("", "kubelet-switch-image-")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()

	top, err := layout.Write(dir, empty.Index)
	if err != nil {
		return nil, err
	}
	err = top.AppendIndex(index, layout.WithAnnotations(map[string]string{
		"io.containerd.image.name":          tag.String(),
		"org.opencontainers.image.ref.name": tag.TagStr(),
	}))
	if err != nil {
		return nil, err
	}
	files, err := readTree(os.DirFS(dir))
	if err != nil {
		return nil, err
	}
	return pack(files)
}

// file is an archive entry. It has no owner or time, since those would differ from build to build.
type file struct {
	path    string
	mode    int64
	content []byte
}

// readTree returns the files of tree in lexical order.
func readTree(tree fs.FS) ([]file, error) {
	var files []file
	err := fs.WalkDir(tree, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(tree, path)
		files = append(files, file{path, 0o644, content})
		return err
	})
	return files, err
}

func pack(files []file) ([]byte, error) {
	var packed bytes.Buffer
	w := tar.NewWriter(&packed)
	for _, f := range files {
		if err := w.WriteHeader(&tar.Header{Name: f.path, Mode: f.mode, Size: int64(len(f.content))}); err != nil {
			return nil, err
		}
		if _, err := w.Write(f.content); err != nil {
			return nil, err
		}
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	return packed.Bytes(), nil
}
