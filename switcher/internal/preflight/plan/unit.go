package plan

import (
	"path"
	"slices"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/kubelet/service"
	"kubelet-switch/switcher/internal/preflight/facts"
)

// Unit checks that the unit goes through the loader. rehearsable is false if the kubelet's arguments can't be determined.
func Unit(n facts.Node) (found []finding.Finding, rehearsable bool) {
	if n.StaleUnit {
		found = append(found, finding.Config.Warning("the files of kubelet.service have changed since systemd read them; what it has loaded is checked").
			WithHint("run systemctl daemon-reload, and check again"))
	}
	if n.Control.Stale.ID != "" {
		found = append(found, n.Control.Stale)
	}
	if n.Control.Own { // Begin reports this case
		return found, true
	}
	program, at, loader := n.Program.Path, n.Launch.Program.Source, n.Layout.Loader()
	starts, hint := "kubelet.service starts "+program, "have it start "+loader
	if program == loader {
		hint = "put a loader there: kubelet-switch install"
	}
	// A tree may be an unfinished image, which gets its loader and its shell later.
	unfinishedImage := n.Program.Kind == launch.Missing && n.Unit.State == service.Unknown
	switch {
	case n.Program.Kind == launch.Loader, unfinishedImage && program == loader && at.File == "":
		return found, true
	case unfinishedImage && program == loader:
		return append(found, finding.Config.Warning(starts+", which is not there yet").At(at).WithHint(hint)), true
	case n.Program.Kind == launch.Wrapper, unfinishedImage && slices.Contains([]string{"sh", "bash", "env"}, path.Base(program)):
		return append(found, finding.Rehearsal.Warning(starts+", so the kubelet's arguments can't be determined").At(at).WithHint(hint)), false
	case n.Program.Kind == launch.Missing:
		return append(found, finding.Config.Error(starts+", which is not there, or can't be run").At(at).WithHint(hint)), path.Base(program) == path.Base(loader)
	}
	return append(found, finding.Config.Error(starts+", which is not a loader, so the selection has no effect").At(at).WithHint(hint)), true
}

// Restartable refuses a Type=oneshot unit: its restart would not finish as long as the kubelet runs.
func Restartable(n facts.Node) []finding.Finding {
	if !n.Definition.Oneshot() {
		return nil
	}
	return []finding.Finding{finding.Config.Error("kubelet.service has Type=oneshot, so systemd never reports the kubelet as started").
		At(n.Definition.Type.Source).WithHint("remove that line, and make any other ExecStart an ExecStartPre")}
}
