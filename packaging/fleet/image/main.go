// Image writes the container image of kubelet-switch as an OCI archive, with
// no container engine. The same binaries and name give the same bytes, for
// one Go toolchain.
//
//	go run ./image -o FILE.tar -name localhost/kubelet-switch:TAG amd64=PATH arm64=PATH
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
)

const usage = "usage: image -o FILE.tar -name REGISTRY/NAME:TAG ARCH=PATH [ARCH=PATH...]"

func main() {
	output := flag.String("o", "", "write the archive to `FILE`")
	reference := flag.String("name", "", "name the image `REGISTRY/NAME:TAG`")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, usage)
		flag.PrintDefaults()
	}
	flag.Parse()
	if err := run(*output, *reference, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run(output, reference string, args []string) error {
	if output == "" || reference == "" || len(args) == 0 {
		return errors.New(usage)
	}
	// containerd imports a name as it is, but looks up a pod's image with
	// the default registry and tag filled in, so a short name is never found.
	tag, err := name.NewTag(reference, name.StrictValidation)
	if err != nil {
		return fmt.Errorf("-name %s is not REGISTRY/NAME:TAG: %w", reference, err)
	}
	binaries, err := readBinaries(args)
	if err != nil {
		return err
	}
	index, err := newIndex(binaries)
	if err != nil {
		return err
	}
	archive, err := newArchive(index, tag)
	if err != nil {
		return err
	}
	return os.WriteFile(output, archive, 0o644)
}

// readBinaries returns the content of each ARCH=PATH, by architecture.
func readBinaries(args []string) (map[string][]byte, error) {
	binaries := map[string][]byte{}
	for _, arg := range args {
		arch, path, ok := strings.Cut(arg, "=")
		if !ok {
			return nil, fmt.Errorf("%s is not ARCH=PATH; flags come first", arg)
		}
		if binaries[arch] != nil {
			return nil, fmt.Errorf("%s is given twice", arch)
		}
		binary, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		if err := checkBinary(binary, arch); err != nil {
			return nil, fmt.Errorf("%s: %w", arg, err)
		}
		binaries[arch] = binary
	}
	return binaries, nil
}
