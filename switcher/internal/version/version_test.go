package version

import (
	"os"
	"strings"
	"testing"
)

func parse(t *testing.T, s string) Minor {
	t.Helper()
	v, err := Parse(s)
	if err != nil {
		t.Fatal(err)
	}
	return v.Minor
}

func TestSkewTable(t *testing.T) {
	data, err := os.ReadFile("../../../testdata/cases/skew.tsv")
	if err != nil {
		t.Fatal(err)
	}
	rows := strings.Split(strings.TrimSpace(string(data)), "\n")[1:]
	if len(rows) == 0 {
		t.Fatal("no rows")
	}
	for _, row := range rows {
		columns := strings.Split(row, "\t")
		var servers []Server
		for version := range strings.SplitSeq(columns[1], ",") {
			servers = append(servers, Server{Version: version, Minor: parse(t, version)})
		}
		if verdict, reason := Judge(parse(t, columns[0]), servers); string(verdict) != columns[2] || (verdict == OK) != (reason == "") {
			t.Errorf("%s: got %s (%s)", row, verdict, reason)
		}
	}
}

func TestReasonNamesTheServerThatDecides(t *testing.T) {
	servers := []Server{{Address: "a:6443", Version: "v1.34.3", Minor: V1(34)}, {Address: "b:6443", Version: "v1.34.3", Minor: V1(33)}}
	for kubelet, want := range map[Minor]string{
		V1(34): "too new: ahead of API server v1.34.3 (emulating 1.33) at b:6443",
		V1(30): "too old: 4 behind API server v1.34.3 at a:6443, limit 3",
	} {
		if _, got := Judge(kubelet, servers); got != want {
			t.Errorf("%s: got %q, want %q", kubelet, got, want)
		}
	}
	if verdict, _ := Judge(V1(34), []Server{{Minor: Minor{2, 0}}}); verdict != TooOld {
		t.Errorf("1.34 against 2.0 is %s", verdict)
	}
	if got := Headroom(V1(32), servers); got != 1 {
		t.Errorf("headroom is %d", got)
	}
}

func TestMinCompatibility(t *testing.T) {
	server := func(minor, compatible int) Server { return Server{Minor: V1(minor), MinCompatibility: V1(compatible)} }
	for _, c := range []struct {
		kubelet, headroom int
		servers           []Server
	}{
		{32, 0, []Server{server(35, 34)}},
		{32, -1, []Server{server(35, 35)}},
		{33, 0, []Server{server(35, 35)}},
		{31, 0, []Server{server(35, 33)}},
		{32, -1, []Server{server(35, 34), server(35, 35)}},
		{31, -1, []Server{server(35, 33), server(34, 34)}},
	} {
		verdict, reason := Judge(V1(c.kubelet), c.servers)
		got := Headroom(V1(c.kubelet), c.servers)
		if got != c.headroom || (verdict == OK) != (got >= 0) || verdict != OK && !strings.Contains(reason, "limit 2 with its minimum compatibility") {
			t.Errorf("%+v: headroom %d, %s: %s", c, got, verdict, reason)
		}
	}
}

func TestParse(t *testing.T) {
	for text, want := range map[string]Version{
		"1.19": {V1(19), 0, false}, "v1.2": {V1(2), 0, false}, "1.20": {V1(20), 0, false}, "1.19.0": {V1(19), 0, true},
		"v1.30.4-eks-a737599": {V1(30), 4, true}, "v1.33.1+k3s1": {V1(33), 1, true}, "v1.35.0-alpha.0.1+ab.c": {V1(35), 0, true},
	} {
		if got, err := Parse(text); err != nil || got != want {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "1", "1.", ".19", "0.0", "1.033", "01.33.1", "1.19.4.1", "1.19-rc.1", "1.21+", "1.x", " 1.19", "vv1.19", "1.19\n", "1.19/../x", "1.99999999999999999999"} {
		if got, err := Parse(text); err == nil {
			t.Errorf("%q: got %+v", text, got)
		}
	}
}

func TestFromName(t *testing.T) {
	for name, want := range map[string]string{
		"kubelet1.19": "1.19", "kubelet2.0": "2.0", "kubelet": "", "kubelet-switch": "", "kubeletv1.19": "", "kubelet1.19.4": "", "kubelet1.19.rpmsave": "", "1.19": "",
	} {
		if got, ok := FromName(name); got.String() != want || ok != (want != "") {
			t.Errorf("%s: got %q, %t", name, got, ok)
		}
	}
}
