package phases

import (
	"errors"
	"maps"
	"path"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/record/edits"
)

// saveCheckpoints saves the kubelet's checkpoints for an undo. It runs after the drain, which changes them. There is
// nothing to save if the boot has already started the target.
func (s *Switch) saveCheckpoints() (err error) {
	c := &s.r.Checkpoints
	if !s.r.Restart || s.r.Started {
		return nil
	}
	c.Saved, err = s.Disk.Checkpoints(c.Dir)
	if err != nil && !errors.Is(err, edits.ErrLeftOut) { // the checks have already reported that
		return err
	}
	c.Workload = s.Workload()
	for file, data := range c.Saved {
		if err := s.Disk.StageCheckpoint(file, data); err != nil {
			return err
		}
	}
	return nil
}

// savedCheckpoints returns the checkpoints that an undo restores, with nil for those that the target added. If a pod was
// added or removed since they were saved, they are stale, and the target's checkpoints stay.
func (s *Switch) savedCheckpoints() map[string][]byte {
	c := s.r.Checkpoints
	if len(c.Saved) == 0 || !s.oldCheckpoints && !c.Fit(s.Workload()) {
		return nil
	}
	wanted := map[string][]byte{}
	now, _ := s.Disk.Checkpoints(c.Dir)
	for file := range now {
		wanted[file] = nil
	}
	maps.Copy(wanted, c.Saved)
	return wanted
}

// putCheckpoints writes the checkpoints. It stops the kubelet first, because a running kubelet would overwrite them.
func (s *Switch) putCheckpoints(checkpoints func() map[string][]byte) error {
	if len(checkpoints()) == 0 {
		return nil
	}
	if !s.isStopped() {
		s.r.MayStart = true
		_ = s.Store.Save(s.State) // it matters only if this process is killed before the restart
		if err := s.Kubelet.Stop(); err != nil {
			return err
		}
	}
	var errs []error
	wanted := checkpoints() // the kubelet may have admitted a pod while it stopped
	for _, file := range slices.Sorted(maps.Keys(wanted)) {
		errs = append(errs, s.Disk.PutCheckpoint(file, wanted[file]))
	}
	return errors.Join(errs...)
}

// blameCheckpoint finds the checkpoint that a kubelet's last error names.
func (s *Switch) blameCheckpoint(said string) (finding.Finding, bool) {
	now, _ := s.Disk.Checkpoints(s.r.Checkpoints.Dir)
	for _, file := range slices.Sorted(maps.Keys(now)) {
		if strings.Contains(said, path.Base(file)) {
			return finding.BadCheckpoint(file, said).WithHint(finding.ToSetAside(s.r.Drain != nil, s.r.Fix)), true
		}
	}
	return finding.Finding{}, false
}

// setAside plans another start without the checkpoint that the target failed on. Each checkpoint is tried only once.
func (s *Switch) setAside(said string) bool {
	c := &s.r.Checkpoints
	f, ok := s.blameCheckpoint(said)
	if data, tried := c.Replace[f.File]; !ok || tried && data == nil {
		return false
	}
	if c.Replace == nil {
		c.Replace = map[string][]byte{}
	}
	c.Replace[f.File], s.r.Failed = nil, ""
	s.r.Findings = append(s.r.Findings, f.As(finding.Warning).WithHint("it was set aside"))
	return true
}

// needsOldCheckpoints reports, at most once, that the previous kubelet failed on a checkpoint that the target wrote.
// Restoring the saved checkpoints is then the lesser harm, although they are stale.
func (s *Switch) needsOldCheckpoints(invocation string) bool {
	if s.oldCheckpoints || len(s.r.Checkpoints.Saved) == 0 || s.savedCheckpoints() != nil {
		return false
	}
	f, blamed := s.blameCheckpoint(s.Kubelet.LastError(invocation))
	if blamed {
		s.oldCheckpoints = true
		s.r.Findings = append(s.r.Findings, finding.Checkpoint.Warning("the old kubelet could not start on this checkpoint, so its saved checkpoint was restored, though the pods have changed since").
			At(f.Source).WithHint("restart the pods that started during the switch, if they have CPUs, memory or devices of their own"))
	}
	return blamed
}
