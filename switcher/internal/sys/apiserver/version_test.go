package apiserver

import "testing"

func TestMinCompatibility(t *testing.T) {
	answer := reply(200, `{"gitVersion":"v1.35.0","minCompatibilityMajor":"1","minCompatibilityMinor":"35"}`)
	servers, _, err := connect(t, routes{"/version": answer}).Servers(t.Context())
	if err != nil || len(servers) != 1 || servers[0].MinCompatibility.String() != "1.35" {
		t.Errorf("got %+v, %v", servers, err)
	}
}
