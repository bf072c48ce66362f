package object

import (
	"encoding/json"
	"strings"
	"testing"
)

func pod(t *testing.T, container, rest string) *Value {
	v, err := Parse([]byte("kind: Pod\nspec: {containers: [{name: c, " + container + "}], " + rest + "}"))
	if err != nil {
		t.Fatal(err)
	}
	return v
}

func TestCompare(t *testing.T) {
	const at = `"path":"/spec/containers/0/`
	for _, c := range []struct{ now, next, nowRest, nextRest, names, patch string }{
		{now: "command: [x, --a=1, --b, '2', --c]", next: "command: [x, --c=true], args: [--b=2, --a=1]"},
		{now: "resources: {limits: {cpu: 0.5, memory: 1Gi}}", next: "resources: {limits: {cpu: 500m, memory: 1024Mi}, requests: {}}"},
		{now: "ports: [{containerPort: 1, name: p}], livenessProbe: {httpGet: {port: 1}}", next: "ports: [{containerPort: 1, name: p, protocol: TCP}], livenessProbe: {httpGet: {port: p}}"},
		{now: "volumeMounts: [{name: a, mountPath: /m, readOnly: false}]", nowRest: "volumes: [{name: a, hostPath: {path: /h}}]", next: "volumeMounts: [{name: b, mountPath: /m}]", nextRest: "volumes: [{name: b, hostPath: {path: /h}}]"},
		{now: "securityContext: {allowPrivilegeEscalation: false}", next: "tty: null", names: "securityContext", patch: `{"op":"add",` + at + `securityContext","value":{"allowPrivilegeEscalation":false}}`},
		{now: "command: [x, --a=]", next: "command: [x]", names: "--a", patch: `{"op":"add",` + at + `command/-","value":"--a="}`},
		{now: "command: [x]", next: "command: [x, --a, '1']", names: "--a",
			patch: `{"op":"test",` + at + `command/2","value":"1"},{"op":"remove",` + at + `command/2"},{"op":"test",` + at + `command/1","value":"--a"},{"op":"remove",` + at + `command/1"}`},
		{now: "command: [sh, x, --a=1]", next: "command: [x]", names: "--a command", patch: `{"op":"add",` + at + `command","value":["sh","x","--a=1"]}`},
		{now: "env: [{name: A, value: a}]", next: "tty: null", names: "env[A]", patch: `{"op":"add",` + at + `env","value":[]},{"op":"add",` + at + `env/-","value":{"name":"A","value":"a"}}`},
	} {
		found := Compare(pod(t, c.now, c.nowRest), pod(t, c.next, c.nextRest))
		var names []string
		for _, d := range found {
			names = append(names, d.Name("c"))
		}
		patch, _ := json.Marshal(append([]Operation{}, Patch(found)...))
		if strings.Join(names, " ") != c.names || string(patch) != "["+c.patch+"]" {
			t.Errorf("%s against %s: %q, %s", c.now, c.next, names, patch)
		}
	}
}

func TestBadObjects(t *testing.T) {
	for text, want := range map[string]string{
		"": "not a Kubernetes object", "- 1": "not a Kubernetes object", "kind: Pod\n a: b": "line 2",
		"kind: Pod\na: " + strings.Repeat("[", 100) + strings.Repeat("]", 100): "nested more than",
	} {
		if _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.30q: %v", text, err)
		}
	}
}
