package facts

import (
	"context"
	"io"
	"log/slog"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/sys/sandbox"
)

// LogTo makes Log write messages of the given level and above to w, with the node's credentials hidden.
func (o *Observer) LogTo(w io.Writer, level slog.Level) {
	// Values are hidden before the handler quotes them, which would change the form that Hide looks for.
	hide := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key != slog.LevelKey && (a.Value.Kind() == slog.KindString || a.Value.Kind() == slog.KindAny) {
			a.Value = slog.StringValue(o.Hide(a.Value.String()))
		}
		return a
	}
	o.Log = slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{Level: level, ReplaceAttr: hide}))
}

// logOutput logs what a rehearsed kubelet has printed. It hides credentials first, since one may span several lines.
func (o *Observer) logOutput(program, output string) {
	if !o.Log.Enabled(context.Background(), slog.LevelDebug) {
		return
	}
	for line := range strings.Lines(o.Hide(output)) {
		o.Log.Debug("rehearsal output", "kubelet", program, "line", strings.TrimSuffix(line, "\n"))
	}
}

// runLogged is Run, with the kubelet's output logged.
func (o *Observer) runLogged(ctx context.Context, spec sandbox.Spec, limit time.Duration) (string, error) {
	output, err := o.Run(ctx, spec, limit)
	o.logOutput(spec.Program, output)
	return output, err
}

func (o *Observer) logNode(n *Node) {
	o.Log.Info("observed the node", "selected", n.Selection(), "running", n.Unit.Process.Build(), "unit", n.Unit.State, "joined", n.Joined,
		"installed", n.Kubelets.Minors(), "apiServers", n.Cluster.Servers, "containers", len(n.Containers))
}
