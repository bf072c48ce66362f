package main

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/urfave/cli/v2"

	"kubelet-switch/internal/console"
	"kubelet-switch/switcher"
)

// Each of these would slow every start of the kubelet, or take the binary past 22 MB.
func TestLinksNothingHeavy(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", "-tags", "urfave_cli_no_docs", ".").Output()
	must(t, err)
	heavy := regexp.MustCompile(`(?m)^(k8s.io/api/|k8s.io/client-go/(kubernetes|discovery)|google.golang.org/grpc|.*containerregistry|.*md2man|testing$|.*/standin$).*`)
	if found := heavy.FindAllString(string(out), 5); found != nil || !strings.Contains(string(out), "k8s.io/client-go/rest\n") {
		t.Fatal("the binary links ", found)
	}
}

func TestVersionIsInStep(t *testing.T) {
	if want := "Version:        " + console.Release + "\n"; !strings.Contains(read(t, "../../packaging/kubelet-switch.spec"), want) {
		t.Errorf("the RPM spec lacks %q", want)
	}
}

func TestPluginNeedsNothingOfLinux(t *testing.T) {
	for _, system := range []string{"darwin", "windows"} {
		list := exec.Command("go", "list", "-deps", "../kubectl-kubelet_switch")
		list.Env = append(list.Environ(), "GOOS="+system)
		out, err := list.CombinedOutput()
		if found := regexp.MustCompile(`.*(systemd|dbus|/change/|/rehearsal).*`).FindAll(out, 5); err != nil || found != nil {
			t.Errorf("%s: %v, %s", system, err, found)
		}
	}
}

// The man page and the reference are not generated, so they could become outdated.
func TestEveryCommandAndFlagIsDescribed(t *testing.T) {
	for _, file := range []string{"packaging/kubelet-switch.8", "docs/reference.md"} {
		text := strings.ReplaceAll(read(t, "../../"+file), `\-`, "-")
		for _, cmd := range commands() {
			if !cmd.isHidden() && !regexp.MustCompile(`\b`+cmd.name+`\b`).MatchString(text) {
				t.Errorf("%s lacks the command %s", file, cmd.name)
			}
		}
		for _, flag := range allFlags() {
			if !strings.Contains(text, "--"+flag.Names()[0]) {
				t.Errorf("%s lacks --%s", file, flag.Names()[0])
			}
		}
	}
}

// These are the exit codes, commands and flags of release 2a77093. The script tests cover exit codes 0 to 3 and 127.
func TestReleasedCommandLine(t *testing.T) {
	for outcome, want := range map[switcher.Outcome]int{"switched": 0, "unchanged": 0, "selected": 0, "refused": 3, "rolled-back": 4, "failed": 5} {
		if got := exitOf(switcher.Result{Outcome: outcome, Verdict: switcher.Verdict{OK: want == 0}}); got != want {
			t.Errorf("%s exits %d, want %d", outcome, got, want)
		}
	}
	const common, switching = "output o root kubeconfig api-version", " dry-run fix drain no-restart timeout ignore force unattended"
	has := map[string][]string{}
	for _, cmd := range commands() {
		for _, flag := range flagsOf(cmd) {
			has[cmd.name] = append(has[cmd.name], flag.Names()...)
		}
	}
	for name, flags := range map[string]string{
		"list": common, "status": common, "history": common, "install": common, "uninstall": common, "hook": common,
		"check": common + switching, "use": common + switching, "rollback": common + switching,
	} {
		for flag := range strings.FieldsSeq(flags) {
			if !slices.Contains(has[name], flag) {
				t.Errorf("%s lacks --%s", name, flag)
			}
		}
	}
}

func TestEachPromiseNamesATestThatExists(t *testing.T) {
	tests, err := exec.Command("grep", "-rhoE", "--include=*_test.go", `^func Test\w+\(`, "../..").Output()
	must(t, err)
	for line := range strings.Lines(read(t, "../../docs/internals/promises.md")) {
		if !strings.HasPrefix(line, "| ") || strings.HasPrefix(line, "| If |") || strings.HasPrefix(line, "| ---") {
			continue
		}
		names := regexp.MustCompile(`Test\w+`).FindAllString(line, -1)
		if names == nil || slices.ContainsFunc(names, func(name string) bool { return !strings.Contains(string(tests), " "+name+"(") }) {
			t.Error("no such test: ", line)
		}
	}
}

func TestEachCommandHasExamplesThatItAccepts(t *testing.T) {
	for _, cmd := range commands() {
		if len(cmd.examples) == 0 {
			t.Errorf("%s has no example", cmd.name)
		}
		for _, e := range cmd.examples {
			line, args := console.SortArgs(strings.Fields(e.call), allFlags()), -1
			app := cli.App{Commands: []*cli.Command{{Name: cmd.name, Flags: flagsOf(cmd), Action: func(c *cli.Context) error {
				args = c.NArg()
				return nil
			}}}}
			if err := app.Run(line.Ordered()); err != nil || line.Err != nil || args < cmd.least || args > cmd.most {
				t.Errorf("%s: %d arguments, %v", e.call, args, err)
			}
		}
	}
}
