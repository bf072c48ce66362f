package launch

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
)

func TestCompare(t *testing.T) {
	of := func(config string, args ...string) Launch {
		l := Launch{Configs: []Config{ParseConfig("config", []byte(config), false)}}
		for _, a := range args {
			l.Args = append(l.Args, Arg{Text: a})
		}
		return l
	}
	const then = "maxPods: 50\nclusterDNS: [a, b]\nevictionHard: {memory.available: 1Mi}\nregisterWithTaints: [{key: k, effect: e}]\n"
	for want, now := range map[string]Launch{
		"": of("\ufeff# a comment\r\nregisterWithTaints:\r\n- effect: e\r\n  key: 'k'\r\nmaxPods: 50\r\nclusterDNS:\r\n- a\r\n- b\r\nevictionHard:\r\n  memory.available: \"1Mi\"\r\n", "--v", "2"),
		"maxPods 50>- config; --v 2>4 ; clusterDNS [a, b]>[b] config:1; evictionHard.memory.available 1Mi>2Mi config:2; --new ->true ; a.b ->1 config:4": of(
			"clusterDNS: [b]\nevictionHard: {memory.available: 2Mi}\nregisterWithTaints: [{key: k, effect: e}]\na: {b: 1}", "-v=4", "--new"),
		"the whole file readable>empty, or not YAML config":                           of("maxPods: 5\n  a: 1\n", "-v=2"),
		"--manifest-url-header ->(hidden) ; staticPodURLHeader.A ->(hidden) config:5": of(then+"staticPodURLHeader: {A: [b]}", "-v=2", "--manifest-url-header=A:b"),
	} {
		var got []string
		for _, d := range Compare(Unit{}, of(then, "-v=2"), now) {
			got = append(got, fmt.Sprintf("%s %s>%s %s", d.Setting, *cmp.Or(d.From, new("-")), *cmp.Or(d.To, new("-")), d.Source))
		}
		if strings.Join(got, "; ") != want {
			t.Errorf("got  %s\nwant %s", strings.Join(got, "; "), want)
		}
	}
}
