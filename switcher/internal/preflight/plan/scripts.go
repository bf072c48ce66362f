package plan

import "kubelet-switch/switcher/internal/finding"

// addScripts lists the site's scripts, and refuses the switch if one is not safe to run.
func (d *draft) addScripts() {
	if !d.rules.Scripts || !d.Restart {
		return
	}
	for _, s := range d.node.Scripts {
		if s.Unsafe == "" {
			d.Scripts = append(d.Scripts, s.Path)
			continue
		}
		f := finding.Script.Error("the script " + s.Path + " can't be run safely: " + s.Unsafe).Plain().
			WithHint("let root own it and its folders, and let nobody else write to them; with --ignore script, it is skipped")
		if d.node.Down() { // a repair is never blocked
			f.Severity = finding.Warning
		}
		d.add(f)
	}
}
