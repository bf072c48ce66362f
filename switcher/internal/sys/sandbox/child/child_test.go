package child

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

func shell(ctx context.Context, script string, limit time.Duration) (string, error) {
	return Run(ctx, Spec{Path: "/bin/sh", Args: []string{"sh", "-c", script}, Env: []string{SystemPath}, Stdin: []byte("in\n"), Limit: limit})
}

func TestOutputAndExitStatus(t *testing.T) {
	t.Setenv("OURS", "leaked")
	out, err := shell(t.Context(), `cat; echo "err$OURS" >&2; pwd; exit 3`, time.Minute)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 3 || out != "in\nerr\n/\n" {
		t.Errorf("%q, %v", out, err)
	}
}

func TestLimits(t *testing.T) {
	if out, err := shell(t.Context(), "head -c 3000000 /dev/zero", time.Minute); err != nil || len(out) != maxOutput {
		t.Errorf("%d bytes, %v", len(out), err)
	}
	if _, err := shell(t.Context(), "trap '' TERM; sleep 600", 50*time.Millisecond); !errors.Is(err, context.DeadlineExceeded) {
		t.Error(err)
	}
}

func TestWhatItLeavesBehindIsKilled(t *testing.T) {
	out, err := shell(t.Context(), "sleep 600 & echo $!", time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	for range 1000 { // a signal takes a moment
		if stat, err := os.ReadFile("/proc/" + strings.TrimSpace(out) + "/stat"); err != nil || strings.Contains(string(stat), ") Z ") {
			return
		}
		time.Sleep(10 * time.Millisecond)
	}
	t.Errorf("process %s lives", out)
}
