package etcd

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestSnapshotIsChecked(t *testing.T) {
	content := bytes.Repeat([]byte("etcd"), 100)
	digest := sha256.Sum256(content)
	whole := append(content, digest[:]...)
	stream := func(data []byte, size int) (text string) {
		for part := range slices.Chunk(data, size) {
			text += `{"result": {"blob": "` + base64.StdEncoding.EncodeToString(part) + "\"}}\n"
		}
		return text
	}
	for _, c := range [][2]string{
		{stream(whole, 7), "<nil>"}, {stream(whole, 400), "<nil>"}, {stream(whole, 1000), "<nil>"},
		{"", "digest"}, {stream(content, 100), "digest"}, {stream(whole[1:], 100), "digest"}, {stream(whole, 100)[:50], "unexpected EOF"},
		{stream(content, 100) + `{"error": {"message": "no leader"}}`, "no leader"}, {`{"result": {"blob": "` + strings.Repeat("A", 2*maxPart), "unexpected EOF"},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, c[0]) }))
		var saved bytes.Buffer
		err := Access{}.Snapshot(t.Context(), server.URL, time.Minute, &saved)
		server.Close()
		if !strings.Contains(fmt.Sprint(err), c[1]) || err == nil && !bytes.Equal(saved.Bytes(), whole) {
			t.Errorf("%.60q: %v, want %s", c[0], err, c[1])
		}
	}
}
