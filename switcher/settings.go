package switcher

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/joho/godotenv"

	"kubelet-switch/switcher/internal/distro/policy"
	"kubelet-switch/switcher/internal/ops/fetch"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/sys/secret"
)

// SettingsPrefix begins each key of the settings file, and each environment variable.
const SettingsPrefix = "KUBELET_SWITCH_"

// Settings come from the settings file. Environment variables override them.
type Settings struct {
	OnUpdate   policy.Policy
	Veto       bool
	Kubeconfig string
	Timeout    time.Duration
	Soak       time.Duration
	Rehearsal  string
	Drain      bool
	Fix        bool
	NoRestart  bool
	// Add and Mirror apply only to check and use. No hook downloads anything.
	Add              bool
	Mirror, MirrorCA string
	Publish          bool
	// Force comes only from the environment, and hooks ignore it.
	Force bool
	// Warnings name the lines that have no effect.
	Warnings []string
}

// unattended returns the options of a hook. It leaves out NoRestart, which would stop a hook from repairing the node.
func (s Settings) unattended(progress func(string)) Options {
	return Options{Kubeconfig: s.Kubeconfig, Timeout: s.Timeout, Soak: s.Soak, Rehearsal: s.Rehearsal, Drain: s.Drain, Fix: s.Fix, Unattended: true, Progress: progress}
}

// ReadSettings returns the valid settings even with an error, so that a hook can continue.
func ReadSettings(root string) (Settings, error) {
	s := Settings{OnUpdate: policy.Guard}
	roots, err := rootsOf(root)
	if err != nil {
		return s, err
	}
	var problems []string
	data, err := roots.Read(paths.Settings)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
		problems = append(problems, err.Error())
	}
	// Line by line: godotenv would fail the whole file, and not say where.
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(string(data), "\ufeff"))
	for i, line := range strings.Split(text, "\n") {
		at := fmt.Sprintf("%s:%d", paths.Settings, i+1)
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' || line[0] == ';' {
			continue
		}
		values, err := godotenv.Unmarshal(line)
		if _, nameless := values[""]; err != nil || nameless || strings.Contains(line, "\x00") {
			problems = append(problems, fmt.Sprintf("%s: %.60q is not a line such as %sON_UPDATE=notify", at, secret.Hide(line), SettingsPrefix))
			continue
		}
		for key, value := range values {
			name, ours := strings.CutPrefix(key, SettingsPrefix)
			switch {
			case ours && slices.Contains([]string{"ROOT", "FORCE", "IGNORE", "API_VERSION", "SHA256"}, name):
				s.Warnings = append(s.Warnings, fmt.Sprintf("%s: %s can't be set in this file, and has no effect", at, key))
			case !ours || !slices.Contains(settingNames, name):
				s.Warnings = append(s.Warnings, fmt.Sprintf("%s: there is no setting %s", at, key))
			default:
				if err := s.set(name, value); err != nil && os.Getenv(key) == "" {
					problems = append(problems, fmt.Sprintf("%s: %s: %v", at, key, err))
				}
			}
		}
	}
	for _, name := range append([]string{"FORCE"}, settingNames...) {
		if err := s.set(name, os.Getenv(SettingsPrefix+name)); err != nil {
			problems = append(problems, fmt.Sprintf("%s%s in the environment: %v", SettingsPrefix, name, err))
		}
	}
	if problems != nil {
		return s, usage("%s", strings.Join(problems, "; "))
	}
	return s, nil
}

var settingNames = []string{"ON_UPDATE", "VETO", "KUBECONFIG", "TIMEOUT", "SOAK", "REHEARSAL", "DRAIN", "FIX", "NO_RESTART", "ADD", "MIRROR", "MIRROR_CA", "PUBLISH"}

// set changes one setting, unless the value is empty or invalid.
func (s *Settings) set(name, value string) error {
	if value = strings.TrimSpace(value); value == "" {
		return nil
	}
	switch name {
	case "ON_UPDATE":
		p := policy.Policy(strings.ToLower(value))
		if !slices.Contains([]policy.Policy{policy.Guard, policy.Notify, policy.Follow, policy.Off}, p) {
			return fmt.Errorf("%q is not guard, notify, follow or off", value)
		}
		s.OnUpdate = p
	case "KUBECONFIG":
		s.Kubeconfig = value
	case "MIRROR":
		if !fetch.IsURL(value) {
			return fmt.Errorf("%q is not an http or https URL", fetch.ShownURL(value))
		}
		s.Mirror = value
	case "MIRROR_CA":
		s.MirrorCA = value
	case "TIMEOUT":
		d, err := time.ParseDuration(value)
		if err != nil || d <= 0 {
			return fmt.Errorf("%q is not a time such as 90s or 5m", value)
		}
		s.Timeout = d
	case "REHEARSAL":
		if !isRehearsal(strings.ToLower(value)) {
			return fmt.Errorf("%q is not full or config", value)
		}
		s.Rehearsal = strings.ToLower(value)
	case "SOAK":
		d, err := time.ParseDuration(value)
		if err != nil || d < 0 {
			return fmt.Errorf("%q is not a time such as 0 or 5m", value)
		}
		s.Soak = d
	default:
		on := slices.Contains([]string{"yes", "true", "on", "1"}, strings.ToLower(value))
		if !on && !slices.Contains([]string{"no", "false", "off", "0"}, strings.ToLower(value)) {
			return fmt.Errorf("%q is not yes or no", value)
		}
		*map[string]*bool{"VETO": &s.Veto, "DRAIN": &s.Drain, "FIX": &s.Fix, "NO_RESTART": &s.NoRestart, "PUBLISH": &s.Publish, "FORCE": &s.Force, "ADD": &s.Add}[name] = on
	}
	return nil
}
