package main

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// Each of these would slow every start of the kubelet, or take the binary past 20 MB.
func TestLinksNothingHeavy(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", "-tags", "urfave_cli_no_docs", ".").Output()
	must(t, err)
	heavy := regexp.MustCompile(`(?m)^(k8s.io/api/|k8s.io/client-go/(kubernetes|discovery)|google.golang.org/grpc|.*containerregistry|.*md2man|testing$|.*/standin$).*`)
	if found := heavy.FindAllString(string(out), 5); found != nil || !strings.Contains(string(out), "k8s.io/client-go/rest\n") {
		t.Fatal("the binary links ", found)
	}
}

func TestVersionIsInStep(t *testing.T) {
	for file, want := range map[string]string{
		"kubelet-switch.spec":           "Version:        " + version + "\n",
		"fleet/plan-control-plane.yaml": "kubelet-switch:" + version + "\n",
		"fleet/plan-workers.yaml":       "kubelet-switch:" + version + "\n",
	} {
		if !strings.Contains(read(t, "../../packaging/"+file), want) {
			t.Errorf("%s lacks %q", file, want)
		}
	}
}

// The completions and the man page are written by hand, so they could fall behind.
func TestEveryCommandAndFlagIsDescribed(t *testing.T) {
	for _, file := range []string{
		"packaging/kubelet-switch.8", "docs/reference.md",
		"packaging/completions/kubelet-switch.bash", "packaging/completions/kubelet-switch.zsh", "packaging/completions/kubelet-switch.fish",
	} {
		text := strings.NewReplacer(`\-`, "-", " -l ", " --").Replace(read(t, "../../"+file))
		for _, cmd := range commands() {
			if cmd.name != "hook" && !regexp.MustCompile(`\b`+cmd.name+`\b`).MatchString(text) {
				t.Errorf("%s lacks the command %s", file, cmd.name)
			}
		}
		for _, flag := range append(commonFlags(), switchFlags()...) {
			if !strings.Contains(text, "--"+flag.Names()[0]) {
				t.Errorf("%s lacks --%s", file, flag.Names()[0])
			}
		}
	}
}
