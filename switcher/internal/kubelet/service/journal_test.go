package service

import "testing"

func TestLinesThatAreReadLate(t *testing.T) {
	unit := []entry{
		{Message: "of no known start"},
		{About: "quick", Message: "Started"},
		{Message: "first"},
		{About: "quick", Message: "Main process exited"},
		{Message: "last"},
		{About: "silent", Message: "Started"},
		{From: "quick", Message: "of another"},
		{About: "next", Message: "Started"},
		{Message: "of the next"},
	}
	for invocation, want := range map[string]string{"quick": "first\nlast\n", "silent": "", "unknown": ""} {
		if got := readLate(unit, invocation); got != want {
			t.Errorf("%s: %q, want %q", invocation, got, want)
		}
	}
}
