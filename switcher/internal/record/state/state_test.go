package state

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"kubelet-switch/switcher/internal/finding"
	"kubelet-switch/switcher/internal/sys/paths"
	"kubelet-switch/switcher/internal/testing/testtree"
	"kubelet-switch/switcher/internal/version"
)

// The sample represents files that exist on real nodes, so a new format gets a new sample.
func TestFormat1LosesNothing(t *testing.T) {
	sample, s := Store{paths.Under("testdata/format-1")}, Store{testtree.New(t, nil)}
	st, err := sample.Load()
	testtree.Must(t, err)
	testtree.Must(t, s.Save(st))
	var want, got map[string]any // untyped, so that a renamed field is noticed
	testtree.Must(t, json.Unmarshal([]byte(testtree.Read(t, sample.Roots, stateFile)), &want))
	testtree.Must(t, json.Unmarshal([]byte(testtree.Read(t, s.Roots, stateFile)), &got))
	if r := s.Peek().Rejection("f1"); r == nil || !r.Failed || r.Cause.Message != "it died" || r.Time.Hour() != 12 {
		t.Errorf("the failure has become %+v", r)
	}
	delete(want, "failures")
	delete(got, "rejected")
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %v\nwant %v", got, want)
	}
	if c := st.Current.Changes[0]; c.Before != nil || c.Undo == nil {
		t.Errorf("no file and an empty file are confused: %#v", c)
	}
	if info, _ := s.Roots.Stat(stateFile); info.Mode() != 0o600 {
		t.Errorf("the mode is %s", info.Mode())
	}
	history, err := sample.History()
	last := Entry{
		ID: "a2", Time: time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC), User: "ada", Trigger: "use", From: version.V1(33), To: version.V1(34),
		Outcome: RolledBack, Ignored: []finding.ID{finding.Swap}, Error: "it died",
	}
	if err != nil || len(history) != 2 || !reflect.DeepEqual(history[1], last) {
		t.Error(history, err)
	}
}

func TestLoadRefusesWhatItCannotRead(t *testing.T) {
	for content, damaged := range map[string]bool{"": true, "{": true, "{}": true, `{"format":1,"proven":7}`: true, `{"format":2,"proven":7}`: false} {
		s := Store{testtree.New(t, testtree.Files{stateFile: content})}
		if st, err := s.Load(); st == nil || err == nil || errors.Is(err, ErrDamaged) != damaged {
			t.Errorf("%s: %v", content, err)
		}
		name, err := s.SetAside()
		if _, loadErr := s.Load(); err != nil || loadErr != nil || testtree.Read(t, s.Roots, name) != content {
			t.Errorf("%s, set aside: %v, %v", content, err, loadErr)
		}
	}
}

func ids(t *testing.T, s Store) (ids []string) {
	history, err := s.History()
	testtree.Must(t, err)
	for _, e := range history {
		ids = append(ids, e.ID+string(e.Outcome))
	}
	return ids
}

func TestTornLineLosesOnlyItself(t *testing.T) {
	for _, torn := range []string{`{"format":1,"id":"to`, "\x00\x00\x00", "{}\n"} {
		s := Store{testtree.New(t, testtree.Files{historyFile: `{"format":1,"id":"a"}` + "\n" + torn})}
		testtree.Must(t, errors.Join(s.Append(Entry{ID: "b", Outcome: Switched}), s.Append(Entry{ID: "b", Outcome: Failed})))
		if got := fmt.Sprint(ids(t, s)); got != "[a bfailed]" {
			t.Errorf("%q: got %s", torn, got)
		}
	}
}

func TestHistoryIsBounded(t *testing.T) {
	s := Store{testtree.New(t, nil)}
	for i := range 50 {
		testtree.Must(t, s.Append(Entry{ID: fmt.Sprint(i), Error: strings.Repeat("x", maxHistory/20)}))
		got, size := ids(t, s), len(testtree.Read(t, s.Roots, historyFile))
		if size > maxHistory || len(got) < min(i+1, 9) || got[0] != fmt.Sprint(i+1-len(got)) {
			t.Fatalf("%d bytes after %d: %s", size, i, got)
		}
	}
}

func TestLock(t *testing.T) {
	s := Store{testtree.New(t, nil)}
	unlock, err := s.Lock(t.Context(), "ada, use 1.34", false)
	testtree.Must(t, err)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, refused := s.Lock(t.Context(), "second", false)
	_, gaveUp := s.Lock(ended, "third", true)
	for _, err := range []error{refused, gaveUp, s.Locked()} {
		if locked, ok := errors.AsType[*LockedError](err); !ok || locked.Holder != "ada, use 1.34" {
			t.Errorf("got %v", err)
		}
	}
	time.AfterFunc(10*time.Millisecond, unlock)
	next, err := s.Lock(t.Context(), "fourth", true)
	testtree.Must(t, err)
	next()
	testtree.Must(t, s.Locked())
}

func TestConclude(t *testing.T) {
	a, b := version.V1(33), version.V1(34)
	record := func(from, to version.Minor, outcome Outcome, edit func(*Record)) *Record {
		r := &Record{Entry: Entry{ID: "new", From: from, To: to, Outcome: outcome, Error: "second"}, Fingerprint: "f"}
		edit(r)
		return r
	}
	plain, started := func(*Record) {}, func(r *Record) { r.Started = true }
	for name, c := range map[string]struct {
		r                   *Record
		reversible, failure string
	}{
		"a switch":             {record(a, b, Switched, plain), "new", ""},
		"a selection":          {record(a, b, Selected, plain), "new", "first"},
		"a patch update":       {record(b, b, Switched, plain), "old", ""},
		"the boot confirms":    {record(a, b, Switched, started), "old", ""},
		"the boot falls back":  {record(a, b, RolledBack, started), "", "first"},
		"the same failure":     {record(a, b, RolledBack, plain), "old", "first"},
		"another failure":      {record(a, b, Failed, func(r *Record) { r.Fingerprint = "g" }), "old", "second"},
		"no fault of its own":  {record(a, b, RolledBack, func(r *Record) { r.Fingerprint, r.Fault = "g", OutsideFault }), "old", "first"},
		"nothing was selected": {record(version.Minor{}, b, Switched, plain), "old", ""},
	} {
		st := State{Current: c.r, Reversible: &Record{Entry: Entry{ID: "old", To: b}}, Rejected: []Rejection{{Generation: "f", Cause: finding.Start.Error("first"), Failed: true}}}
		st.Conclude()
		reversible := ""
		if st.Reversible != nil {
			reversible = st.Reversible.ID
		}
		var failure string
		for _, r := range st.Rejected {
			failure = r.Cause.Message
		}
		if st.Current != nil || st.Last != c.r || reversible != c.reversible || failure != c.failure {
			t.Errorf("%s: reversible %q, failure %q", name, reversible, failure)
		}
	}
}
