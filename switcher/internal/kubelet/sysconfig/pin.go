package sysconfig

import (
	"bytes"
	"slices"
	"strings"

	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/version"
)

// PinKey is the variable that names a stored build. It applies only while its minor equals the value of Key, because a
// shell loader reads only Key.
const PinKey = "KUBELET_PIN"

// Selection is like Selected, but includes the pin if it applies.
func Selection(data []byte, env Env) (version.Build, error) {
	s, err := run(data, env, true)
	if err != nil {
		return version.Build{}, err
	}
	minor, err := s.selected()
	if pin := s.pin(); err == nil && pin.Minor == minor {
		return pin, nil
	}
	return version.Build{Minor: minor}, err
}

// Pin returns the build that PinKey names, even if the pin doesn't apply.
func Pin(data []byte) version.Build {
	s, err := run(data, NoEnv, true)
	if err != nil {
		return version.Build{}
	}
	return s.pin()
}

func (s *shell) pin() version.Build {
	if s.vars[PinKey].unknown != "" {
		return version.Build{}
	}
	return version.Pinned(strings.TrimSpace(s.vars[PinKey].text))
}

// Select is Set for a build.
func Select(data []byte, target version.Build) ([]byte, error) {
	out, err := Set(data, target.Minor)
	if err != nil {
		return nil, err
	}
	return SetPin(out, target.Pin)
}

// SetPin returns the file with the pin set, or cleared if pin is empty. Its error is an *Error.
func SetPin(data []byte, pin string) ([]byte, error) {
	s, err := run(data, NoEnv, true)
	if err != nil {
		return nil, err
	}
	v := s.vars[PinKey]
	var out []byte
	switch {
	case s.pin().Pin == pin:
		return data, nil
	case v.set && v.unknown == "":
		out = replace(data, v, pin)
	default:
		out = appendLine(data, PinKey+"="+pin+"\n")
	}
	empty := func(line []byte) bool { return string(bytes.TrimSpace(line)) == PinKey+"=" }
	shorter := bytes.Join(slices.DeleteFunc(slices.Collect(bytes.Lines(out)), empty), nil)
	if pin == "" && Pin(shorter).IsZero() {
		out = shorter
	}
	if len(out) > paths.MaxFile || Pin(out).Pin != pin {
		return nil, &Error{Line: v.line, Cause: PinKey + " can't be set safely in this file: set it by hand"}
	}
	return out, nil
}
