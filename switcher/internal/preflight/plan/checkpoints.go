package plan

import (
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/launch"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/record/edits"
)

func (d *draft) replaceCheckpoint(file string, data []byte) {
	if d.checkpoints.Replace == nil {
		d.checkpoints.Replace = map[string][]byte{}
	}
	d.checkpoints.Replace[file] = data
}

// planOldCheckpoints restores the older kubelet's own checkpoints, if they still match the pods.
func (d *draft) planOldCheckpoints() {
	if !d.Restart {
		return
	}
	old, now := d.node.State.Reversible.Checkpoints, d.node.Checkpoints
	samePods := !d.rules.Drain && old.Fit(d.node.Workload(d.target.Launch))
	for _, file := range slices.Sorted(maps.Keys(old.Saved)) {
		switch {
		case now[file] == nil || edits.Same(now[file], old.Saved[file]):
		case samePods:
			d.replaceCheckpoint(file, old.Saved[file])
			d.add(finding.Checkpoint.Info(fmt.Sprintf("kubelet %s gets its own saved copy of this checkpoint", d.Target)).At(finding.Source{File: file}))
		case strings.HasSuffix(file, "_manager_state") && (!d.rules.Drain || !d.rules.Fix):
			d.add(finding.Checkpoint.Warning(fmt.Sprintf("the pods have changed since the last switch, so kubelet %s must start on this newer checkpoint", d.Target)).
				At(finding.Source{File: file}).WithHint("if it can't, the rollback is undone; then " + finding.ToSetAside(d.rules.Drain, d.rules.Fix)))
		}
	}
}

// planCheckpoints sets aside the checkpoints that no kubelet can start with, if --drain --fix allow it.
func (d *draft) planCheckpoints() {
	d.checkpoints.Dir, d.checkpoints.SetAside = d.target.Launch.KubeletDir(), d.rules.Drain && d.rules.Fix
	// A stale checkpoint doesn't count if a rollback replaces it with a saved copy. The rehearsal has checked those copies.
	stale := slices.DeleteFunc(StaleCheckpoints(d.node, d.target.Launch), func(f finding.Finding) bool { return d.checkpoints.Replace[f.File] != nil })
	for _, f := range d.badCheckpoints() {
		if !slices.ContainsFunc(stale, func(known finding.Finding) bool { return known.File == f.File }) {
			stale = append(stale, f)
		}
	}
	for _, f := range stale {
		switch {
		case !d.checkpoints.SetAside:
			d.add(f.WithHint(finding.ToSetAside(d.rules.Drain, d.rules.Fix)))
		case d.NoRestart != "":
			d.add(f.WithHint("--fix did not change it, since there is no restart: " + d.NoRestart))
		default:
			d.replaceCheckpoint(f.File, nil)
			f = f.As(finding.Warning)
			d.addPlanned(f.WithHint("--fix would set it aside"), f.WithHint("--fix set it aside"))
		}
	}
}

// StaleCheckpoints finds checkpoints written under a policy other than the configured one. No kubelet starts with them.
func StaleCheckpoints(n facts.Node, l launch.Launch) []finding.Finding {
	var found []finding.Finding
	for _, file := range slices.Sorted(maps.Keys(n.Checkpoints)) {
		manager := strings.TrimSuffix(path.Base(file), "_manager_state")
		var checkpoint struct{ PolicyName string }
		if manager != "cpu" && manager != "memory" || json.Unmarshal(n.Checkpoints[file], &checkpoint) != nil || checkpoint.PolicyName == "" {
			continue
		}
		if policy := l.Get(manager+"-manager-policy", manager+"ManagerPolicy").Or("none"); !strings.EqualFold(policy, checkpoint.PolicyName) {
			found = append(found, finding.BadCheckpoint(file, fmt.Sprintf("it was written under the policy %s, and %s is configured", checkpoint.PolicyName, policy)))
		}
	}
	return found
}
