package sandbox

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// makeFolder creates a folder and its parents, writable by the program.
func makeFolder(dir string) error {
	if _, err := os.Stat(dir); err == nil {
		return nil
	}
	if err := makeFolder(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	return os.Chown(dir, User, User)
}

func writeFile(file string, data []byte, mode os.FileMode) error {
	if err := makeFolder(filepath.Dir(file)); err != nil {
		return err
	}
	if err := os.WriteFile(file, data, mode); err != nil {
		return err
	}
	return os.Chown(file, User, User)
}

func putFile(file string, data []byte, executable bool) error {
	mode := os.FileMode(0o600)
	if executable {
		mode = 0o700
	}
	return place(file, func(at string) error { return writeFile(at, data, mode) })
}

// place calls create for a path. If a host file is still visible there, it creates the new one in Dir and bind-mounts
// it over the host file.
func place(file string, create func(at string) error) error {
	if _, err := os.Stat(file); err != nil {
		return create(file)
	}
	sum := sha256.Sum256([]byte(file))
	aside := fmt.Sprintf("%s/%x", Dir, sum[:8])
	if err := create(aside); err != nil {
		return err
	}
	if err := unix.Mount(aside, file, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("hiding %s: %w", file, err)
	}
	return nil
}

// asUser calls do with the program's file system UID, so that the program owns the files that do creates.
func asUser(do func() error) error {
	if err := unix.Setfsuid(User); err != nil {
		return err
	}
	return errors.Join(do(), unix.Setfsuid(0))
}
