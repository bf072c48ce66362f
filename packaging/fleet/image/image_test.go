package main

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

const reference = "localhost/kubelet-switch:0.1.0"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// writeELF writes the headers of a program that has one segment.
func writeELF(t *testing.T, path string, machine elf.Machine, segment elf.ProgType) {
	t.Helper()
	header := elf.Header64{
		Ident:   [elf.EI_NIDENT]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), byte(elf.EV_CURRENT)},
		Machine: uint16(machine), Version: uint32(elf.EV_CURRENT),
		Phoff: 64, Phentsize: 56, Phnum: 1,
	}
	var content bytes.Buffer
	must(t, binary.Write(&content, binary.LittleEndian, header))
	must(t, binary.Write(&content, binary.LittleEndian, elf.Prog64{Type: uint32(segment)}))
	must(t, os.WriteFile(path, content.Bytes(), 0o600))
}

// enterBuildDir moves to a new folder that has the programs amd64 and arm64.
func enterBuildDir(t *testing.T) {
	t.Chdir(t.TempDir())
	writeELF(t, "amd64", elf.EM_X86_64, elf.PT_LOAD)
	writeELF(t, "arm64", elf.EM_AARCH64, elf.PT_LOAD)
}

func build(t *testing.T, args ...string) []byte {
	t.Helper()
	must(t, run("image.tar", reference, args))
	archive, err := os.ReadFile("image.tar")
	must(t, err)
	return archive
}

func unpack(t *testing.T, archive io.Reader) fstest.MapFS {
	t.Helper()
	files := fstest.MapFS{}
	for r := tar.NewReader(archive); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		must(t, err)
		if header.Uid != 0 || header.Gid != 0 || header.ModTime.Unix() != 0 {
			t.Errorf("%s has an owner or a time: %+v", header.Name, header)
		}
		content, err := io.ReadAll(r)
		must(t, err)
		files[header.Name] = &fstest.MapFile{Data: content, Mode: header.FileInfo().Mode()}
	}
}

func TestArchiveReadsBack(t *testing.T) {
	enterBuildDir(t)
	must(t, os.CopyFS("layout", unpack(t, bytes.NewReader(build(t, "amd64=amd64", "arm64=arm64")))))
	// Without this file, containerd treats the archive as Docker's format.
	_, err := os.Stat(filepath.Join("layout", "oci-layout"))
	must(t, err)

	top, err := layout.ImageIndexFromPath("layout")
	must(t, err)
	must(t, validate.Index(top))
	named, err := top.IndexManifest()
	must(t, err)
	if len(named.Manifests) != 1 || named.Manifests[0].Annotations["io.containerd.image.name"] != reference {
		t.Fatalf("index.json has %+v, want one entry named %s", named.Manifests, reference)
	}

	index, err := top.ImageIndex(named.Manifests[0].Digest)
	must(t, err)
	images, err := index.IndexManifest()
	must(t, err)
	var platforms []string
	for _, entry := range images.Manifests {
		platforms = append(platforms, entry.Platform.String())
		image, err := index.Image(entry.Digest)
		must(t, err)
		checkImage(t, image, *entry.Platform)
	}
	if want := []string{"linux/amd64", "linux/arm64"}; !slices.Equal(platforms, want) {
		t.Errorf("platforms are %v, want %v", platforms, want)
	}
}

func checkImage(t *testing.T, image v1.Image, platform v1.Platform) {
	t.Helper()
	manifest, err := image.Manifest()
	must(t, err)
	if manifest.MediaType != types.OCIManifestSchema1 || manifest.Config.MediaType != types.OCIConfigJSON ||
		len(manifest.Layers) != 1 || manifest.Layers[0].MediaType != types.OCILayer {
		t.Errorf("%s: want one layer and OCI media types, got %+v", platform, manifest)
	}

	config, err := image.ConfigFile()
	must(t, err)
	want := v1.Config{Entrypoint: []string{"/kubelet-switch"}, Env: []string{"KUBELET_SWITCH_HOST=/host"}}
	if !reflect.DeepEqual(config.Config, want) || !config.Platform().Equals(platform) || !config.Created.IsZero() {
		t.Errorf("%s: config is %+v", platform, config)
	}

	content, err := os.ReadFile(platform.Architecture)
	must(t, err)
	root := mutate.Extract(image)
	files := unpack(t, root)
	must(t, root.Close())
	if !reflect.DeepEqual(files, fstest.MapFS{"kubelet-switch": {Data: content, Mode: 0o755}}) {
		t.Errorf("%s: want only its own executable kubelet-switch, got %v", platform, files)
	}
}

func TestArchiveIsReproducible(t *testing.T) {
	enterBuildDir(t)
	first := build(t, "amd64=amd64", "arm64=arm64")
	must(t, os.Chtimes("amd64", time.Time{}, time.Now().Add(-time.Hour)))
	must(t, os.Chmod("arm64", 0o700))
	if !bytes.Equal(first, build(t, "arm64=arm64", "amd64=amd64")) {
		t.Error("the archive depends on the order, time or mode of the binaries")
	}
}

func TestRefusals(t *testing.T) {
	enterBuildDir(t)
	writeELF(t, "dynamic", elf.EM_X86_64, elf.PT_INTERP)
	must(t, os.WriteFile("script", []byte("#!/bin/sh\n"), 0o700))
	for _, c := range []struct{ reference, args, want string }{
		{reference, "", "usage"},
		{"", "amd64=amd64", "usage"},
		{"kubelet-switch:0.1.0", "amd64=amd64", "not REGISTRY/NAME:TAG"},
		{"localhost/kubelet-switch", "amd64=amd64", "not REGISTRY/NAME:TAG"},
		{reference, "amd64", "not ARCH=PATH"},
		{reference, "amd64=amd64 amd64=amd64", "given twice"},
		{reference, "x86_64=amd64", "unknown architecture"},
		{reference, "amd64=missing", "open missing"},
		{reference, "amd64=script", "not a Linux program"},
		{reference, "arm64=amd64", "GOARCH=arm64"},
		{reference, "amd64=dynamic", "CGO_ENABLED=0"},
	} {
		err := run("image.tar", c.reference, strings.Fields(c.args))
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("-name %q %s: got %v, want %q", c.reference, c.args, err, c.want)
		}
		if _, err := os.Stat("image.tar"); !errors.Is(err, fs.ErrNotExist) {
			t.Fatalf("-name %q %s left an archive", c.reference, c.args)
		}
	}
}
