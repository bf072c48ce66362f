package binaries

import (
	"bytes"
	"hash/crc32"
	"os"
	"path/filepath"
	"testing"
)

func TestChecksumCoversEverySize(t *testing.T) {
	for _, size := range []int{1, 4095, 256 << 10, 256<<10 + 1, 1<<20 + 513} {
		file, data := filepath.Join(t.TempDir(), "kubelet"), append(bytes.Repeat([]byte{'k'}, size-1), '!')
		if err := os.WriteFile(file, data, 0o600); err != nil {
			t.Fatal(err)
		}
		if got, want := checksum(file), crc32.ChecksumIEEE(data); got != want {
			t.Errorf("%d bytes have the checksum %x, want %x", size, got, want)
		}
	}
}
