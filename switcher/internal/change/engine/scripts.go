package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"kubelet-switch/switcher/internal/change/phases"
	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/kubelet/log"
	"kubelet-switch/switcher/internal/preflight/facts"
	"kubelet-switch/switcher/internal/preflight/plan"
	"kubelet-switch/switcher/internal/record/state"
	"kubelet-switch/switcher/internal/sys/sandbox/child"
	"kubelet-switch/switcher/internal/sys/scripts"
	"kubelet-switch/switcher/internal/version"
)

// scriptLimit is how many times the switch's timeout one script may take.
const scriptLimit = 5

// ScriptVariable is set for the site's scripts, which run while the switch holds the lock.
const ScriptVariable = "KUBELET_SWITCH_TO"

// request is what a switch with scripts stores, so that any process can repeat its checks.
type request struct {
	Goal  plan.Goal
	Rules plan.Rules
	// Lenient makes a script's failure a warning.
	Lenient bool
}

// requestOf returns the Request for a plan's record, which is nil without scripts.
func requestOf(j Job, n facts.Node, p plan.Plan) json.RawMessage {
	if len(p.Scripts) == 0 {
		return nil
	}
	rules := Rules(j.Options)
	q := request{Goal: j.Goal, Rules: rules, Lenient: n.Down() || slices.Contains(rules.Waived, finding.Script)}
	// The target stays the same, whatever a script installs. It is verified, even if a package has started it.
	if !q.Goal.Rollback {
		q.Goal.Version, q.Goal.Exact, q.Goal.System = "", p.Record.Target(), false
	}
	q.Goal.Restart, q.Rules.Acts = true, true
	data, _ := json.Marshal(q)
	return data
}

// site runs the scripts of the switch that is advancing.
type site struct {
	*Engine
	state *state.State
}

func (s site) Run(ctx context.Context, r *state.Record, folder scripts.Folder) (first finding.Finding) {
	var q request
	_ = json.Unmarshal(r.Request, &q) // without it, a failure is an error
	for _, script := range scripts.List(s.Observer.Roots, folder) {
		if ctx.Err() != nil || first.ID != "" && folder != scripts.AfterSwitch {
			break
		}
		began, lastLine, err := time.Now(), "", errors.New(script.Unsafe)
		if script.Unsafe == "" {
			lastLine, err = s.runScript(context.WithoutCancel(ctx), r, script.Path) // a package manager must not be killed halfway
		} else if q.Lenient {
			continue // the checks have warned of it
		}
		run := state.ScriptRun{Path: script.Path, Seconds: int(time.Since(began).Seconds())}
		if err != nil {
			run.Error = strings.TrimSuffix(err.Error()+": "+lastLine, ": ")
			f := finding.Script.Error("the script " + script.Path + " has failed: " + run.Error).Publicly("the script " + script.Path + " has failed").
				WithHint("fix the cause; its whole output is in the journal")
			if q.Lenient {
				f.Severity = finding.Warning
			} else {
				first = cmp.Or(first, f)
			}
			r.Findings = finding.Waive(append(r.Findings, f), nil)
		}
		r.Scripts = append(r.Scripts, run)
		_ = s.Store.Save(s.state) // the next phase saves it too
	}
	return first
}

// runScript shows each line of a script's output, and returns the last.
func (s site) runScript(ctx context.Context, r *state.Record, file string) (lastLine string, err error) {
	program, err := s.Observer.Roots.Resolve(file)
	if err != nil {
		return "", err
	}
	release := func(pin string, minor version.Minor) string {
		return cmp.Or(strings.TrimPrefix(version.Reported(pin), "v"), minor.String())
	}
	env := []string{
		child.SystemPath, "KUBELET_SWITCH_NODE=" + s.Observer.NodeName(r.Kubeconfig),
		"KUBELET_SWITCH_FROM=" + release(r.FromVersion, r.From), ScriptVariable + "=" + release(r.Version, r.To),
	}
	if r.Phase == state.Ended {
		env = append(env, "KUBELET_SWITCH_OUTCOME="+string(r.Outcome))
	}
	s.Progress("running " + file)
	limit := scriptLimit * cmp.Or(r.Timeout, phases.DefaultTimeout)
	output := &child.Lines{Each: func(line string) {
		if line = s.Observer.Hide(line); strings.TrimSpace(line) != "" {
			lastLine = log.Short(line)
			s.Observer.Log.Info("output", "script", file, "line", line)
			s.Output(path.Base(file) + ": " + line)
		}
	}}
	_, err = s.Observer.Exec(ctx, child.Spec{Path: program, Args: []string{file}, Env: env, Limit: limit, Stream: output, Errors: output})
	output.Flush()
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("it was killed after %s", limit)
	}
	return lastLine, err
}

func (s site) Replan(ctx context.Context, r *state.Record) (finding.Finding, error) {
	var q request
	if err := json.Unmarshal(r.Request, &q); err != nil || len(r.Scripts) == 0 || ctx.Err() != nil {
		return finding.Finding{}, err
	}
	s.Progress("checking again, after the scripts")
	before := *s.state
	before.Current, q.Rules.Drain = nil, false
	n, p, err := s.Plan(ctx, &before, q.Goal, q.Rules)
	if why, refused := finding.FirstError(p.Findings); refused || err != nil {
		why.Message = "after the scripts, " + why.Message
		return why, err
	}
	if !p.Restart {
		return finding.Script.Error("after the scripts, the kubelet can't be restarted: " + p.NoRestart), nil
	}
	for _, c := range r.Changes {
		s.Observer.Disk().Discard(c.Path)
	}
	next := p.Record
	r.Changes, r.Fixes, r.Fixed, r.Wordings, r.Edited = next.Changes, next.Fixes, next.Fixed, next.Wordings, r.Edited || next.Edited
	r.Expect, r.Checkpoints, r.Version, r.Original, r.MayStart, r.Reload = next.Expect, next.Checkpoints, next.Version, next.Original, next.MayStart, next.Reload
	if !r.Automatic { // the rule knows an automatic switch by the generation that it wanted
		r.Fingerprint = next.Fingerprint
	}
	if state.IsChoice(r.Trigger) {
		r.Choice = new(n.Choosing(r.Target()))
	}
	r.Findings = append(slices.DeleteFunc(r.Findings, func(f finding.Finding) bool { return f.ID != finding.Script }), next.Findings...)
	s.reload = r.Reload
	return finding.Finding{}, nil
}
