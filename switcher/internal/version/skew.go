package version

import (
	"fmt"
	"slices"
	"strings"
)

// widerSkewSince is the first kubelet that may be three minors behind, not two.
// Source: https://kubernetes.io/releases/version-skew-policy/#kubelet
var widerSkewSince = V1(25)

// Server holds what the version skew policy needs to know about an API server.
type Server struct {
	Address string `json:"address"` // empty if the operator gave the version
	Version string `json:"version"`
	// Minor is the server's effective minor: the emulated version, if it emulates one.
	Minor Minor `json:"minor"`
	// MinCompatibility is the oldest control plane that the server stays compatible with. Zero means the previous minor.
	MinCompatibility Minor `json:"minCompatibility,omitzero"`
	// Unlisted means that the node may not list the API servers. This one answered at the kubeconfig's address, and there
	// may be others.
	Unlisted bool `json:"unlisted,omitempty"`
}

func (s Server) String() string {
	name := s.Version
	if v, err := Parse(s.Version); err == nil && v.Minor != s.Minor {
		name += " (emulating " + s.Minor.String() + ")"
	}
	return name
}

// Fit says whether a kubelet may run against some API servers.
type Fit string

const (
	OK     Fit = "ok"
	TooNew Fit = "too-new"
	TooOld Fit = "too-old"
)

// Limit is how many minors the kubelet may be behind an API server.
func Limit(kubelet Minor) int {
	if kubelet.Before(widerSkewSince) {
		return 2
	}
	return 3
}

// limit is how many minors the kubelet may be behind this server. The usual limit counts from the minor
// before the server's, and MinCompatibility moves that point. Source: KEP-4330.
func (s Server) limit(kubelet Minor) int {
	if s.MinCompatibility.Major != s.Minor.Major {
		return Limit(kubelet)
	}
	return Limit(kubelet) - 1 + s.Minor.Minor - s.MinCompatibility.Minor
}

func (s Server) headroom(kubelet Minor) int {
	return s.limit(kubelet) - (s.Minor.Minor - kubelet.Minor)
}

// strictest returns the server that leaves the kubelet the least room.
func strictest(kubelet Minor, servers []Server) Server {
	return slices.MinFunc(servers, func(a, b Server) int { return a.headroom(kubelet) - b.headroom(kubelet) })
}

// Span returns the oldest and the newest of one or more servers.
func Span(servers []Server) (oldest, newest Server) {
	oldest, newest = servers[0], servers[0]
	for _, s := range servers[1:] {
		if s.Minor.Before(oldest.Minor) {
			oldest = s
		}
		if newest.Minor.Before(s.Minor) {
			newest = s
		}
	}
	return oldest, newest
}

// Judge applies the skew policy against one or more servers. The reason names the server that decides.
func Judge(kubelet Minor, servers []Server) (verdict Fit, reason string) {
	oldest, newest := Span(servers)
	name := func(s Server) string {
		if len(servers) > 1 && s.Address != "" {
			return s.String() + " at " + s.Address
		}
		return s.String()
	}
	strict := strictest(kubelet, servers)
	switch {
	case oldest.Minor.Before(kubelet):
		return TooNew, "too new: ahead of API server " + name(oldest)
	case newest.Minor.Major != kubelet.Major:
		return TooOld, "too old: a major version behind API server " + name(newest)
	case strict.headroom(kubelet) < 0:
		reason = fmt.Sprintf("too old: %d behind API server %s, limit %d", strict.Minor.Minor-kubelet.Minor, name(strict), strict.limit(kubelet))
		if strict.limit(kubelet) != Limit(kubelet) {
			reason += " with its minimum compatibility version " + strict.MinCompatibility.String()
		}
		return TooOld, reason
	}
	return OK, ""
}

// Headroom is how many minors the control plane can still move up before the kubelet is too old.
func Headroom(kubelet Minor, servers []Server) int {
	return strictest(kubelet, servers).headroom(kubelet)
}

// Given returns the API servers for versions that an operator names.
func Given(versions []string) (servers []Server, err error) {
	for _, text := range versions {
		v, err := Parse(text)
		if err != nil {
			return nil, err
		}
		servers = append(servers, Server{Version: "v" + strings.TrimPrefix(text, "v"), Minor: v.Minor})
	}
	return servers, nil
}
