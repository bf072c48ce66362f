package etcd

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// The members are stand-ins. e2e has real ones.
func TestAsk(t *testing.T) {
	for others, want := range map[string]string{
		"":                "{0 []} false",
		"up":              "{1 []} false",
		"up up":           "{2 []} true",
		"up sick":         "{2 [sick]} false",
		"up up learner":   "{2 []} true",
		"up up gone":      "{3 [gone]} false",
		"up up up gone":   "{4 [gone]} true",
		"up up sick gone": "{4 [sick gone]} false",
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			members := `{"ID": "1", "name": "own"}`
			for _, name := range strings.Fields(others) {
				members += fmt.Sprintf(`, {"ID": "2", "name": %q, "clientURLs": ["http://%s/%[1]s"], "isLearner": %[3]t}`, name, r.Host, name == "learner")
			}
			_, _ = fmt.Fprint(w, map[string]string{
				"/v3/cluster/member/list": `{"header": {"member_id": "1"}, "members": [` + members + `]}`, "/up/health": `{"health": "true"}`, "/sick/health": `{"health": "false"}`,
			}[r.URL.Path])
		}))
		c, err := Ask(t.Context(), Access{URLs: []string{server.URL}})
		if got := fmt.Sprint(c, c.SurvivesRestart()); err != nil || got != want {
			t.Errorf("%q: got %s, %v; want %s", others, got, err, want)
		}
		server.Close()
	}
}
