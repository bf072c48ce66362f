package edits

import (
	"strings"
	"testing"
)

// same stands for the current content.
const same = "(same)"

type example struct{ name, undo, after, current, want, left string }

func check(t *testing.T, examples []example) {
	t.Helper()
	for _, e := range examples {
		if e.want == same {
			e.want = e.current
		}
		// The second round starts from the result of the first.
		for _, current := range []string{e.current, e.want} {
			got, left := Revert("/f", []byte(e.undo), []byte(e.after), []byte(current))
			if string(got) != e.want || len(left) != min(1, len(e.left)) || !strings.Contains(strings.Join(left, ""), e.left) {
				t.Errorf("%s, from %q:\n got %q, %q\nwant %q, %q", e.name, current, got, left, e.want, e.left)
			}
		}
	}
}

func TestNoOrphanLineInARewrittenConfig(t *testing.T) {
	const kind, current = "kind: KubeletConfiguration\n", "kind: KubeletConfiguration\nmaxPods: 60\n"
	const left = "the change to Old in featureGates in /f was not reverted: " + gone
	check(t, []example{
		{"one of two", kind + "featureGates:\n  Kept: true\n  Old: true\n", kind + "featureGates:\n  Kept: true\n", current, same, left},
		{"the only one", kind + "featureGates:\n  Old: true\n", kind + "featureGates:\n", current, same, left},
	})
}

func TestGateNeverLandsInTheLabels(t *testing.T) {
	const undo, after = "A=\"--feature-gates=Kept=true,Old=true\"\n", "A=\"--feature-gates=Kept=true\"\n"
	check(t, []example{
		{"in place of the gates", undo, after, "A=\"--node-labels=a=b\"\n", same, "Old in --feature-gates of A in /f was not reverted: " + gone},
		{"after the gates", undo, after, `A="--feature-gates=Kept=true --node-labels=a=b"`, `A="--feature-gates=Old=true,Kept=true --node-labels=a=b"`, ""},
	})
}

func TestSelection(t *testing.T) {
	const old, ours = "KUBELET_VER=1.33\n", "KUBELET_VER=1.34\n"
	check(t, []example{
		{"lines round it", old, ours, "A=1\n" + ours + "B=1\n", "A=1\n" + old + "B=1\n", ""},
		{"spelt anew", old, ours, "export KUBELET_VER='1.34' # why\n", "export KUBELET_VER='1.33' # why\n", ""},
		{"BOM and CRLF", old, ours, bom + "KUBELET_VER=1.34\r\nA=1\r\n", bom + "KUBELET_VER=1.33\r\nA=1\r\n", ""},
		{"an expansion", "KUBELET_VER=${V:-1.33}\n", ours, ours + "A=1\n", "KUBELET_VER=${V:-1.33}\nA=1\n", ""},
		{"appended", "A=1\n", "A=1\n" + ours, "A=2\n" + ours + "B=1\n", "A=2\nB=1\n", ""},
		{"appended, and quoted since", "", ours, "KUBELET_VER=\"1.34\"\nB=1\n", "B=1\n", ""},
		{"a third kubelet", old, ours, "KUBELET_VER=1.35\n", same, changed},
		{"overridden", old, ours, ours + "KUBELET_VER=1.35\n", same, changed},
		{"removed", old, ours, "A=1\n", same, changed},
	})
}

func TestFlags(t *testing.T) {
	const undo, after = `A="--a --old=x --b"`, `A="--a --b"`
	check(t, []example{
		{"another variable", "A=\"--a \\\n --old x\"\n", "A=\"--a \\\n\"\n", "B=1\nA=\"--a \\\n\"\n", "B=1\nA=\"--a \\\n --old x\"\n", ""},
		{"the same variable", undo, after, `A="--a --b --c"`, `A="--a --old=x --b --c"`, ""},
		{"a longer name", undo, after, `A='--old-too=y'`, `A='--old=x --old-too=y'`, ""},
		{"emptied", undo, after, "A=\r\n", "A=--old=x\r\n", ""},
		{"a bare value gets quotes", undo, after, "A=--c\n", "A=\"--old=x --c\"\n", ""},
		{"a quoted follower", undo, after, `A="'--b'"`, `A="--old=x '--b'"`, ""},
		{"set anew", undo, after, `A="--a --old y"`, same, "--old of A in /f was not reverted: " + changed},
		{"set in another variable", undo, after, "B=--old=y\n" + after, same, changed},
		{"no variable", undo, after, "# " + after, same, gone},
		{"a word that needs quotes", `A='--old=$(x)'`, `A=''`, `A="--c"`, same, unsafeEdit},
		{"a flag with its last entry", `A="--node-labels=k= --a"`, `A="--a"`, `A="--c --a"`, `A="--c --node-labels=k= --a"`, ""},
		{"put back by a rollback", after, undo, `A="--c --old 'x' --b"`, `A="--c --b"`, ""},
		{"put back, in quotes", after, undo, `A="--c \"--old=x\""`, `A="--c"`, ""},
		{"put back, and changed", after, undo, `A="--old=y"`, same, changed},
		{"an entry put back", `A=`, `A=--feature-gates=G=true`, `A=--feature-gates=H=true,G=true`, `A=--feature-gates=H=true`, ""},
		{"the last entry put back", `A=`, `A=--feature-gates=G=true`, `A="--feature-gates G=true --c"`, `A="--c"`, ""},
	})
}

func TestPunctuation(t *testing.T) {
	const pasted, plain = "A=“–a --b”\n", "A=\"--a --b\"\n"
	check(t, []example{
		{"another line", pasted, plain, plain + "B=1\n", pasted + "B=1\n", ""},
		{"put back by a rollback", plain, pasted, pasted + "B=1\n", plain + "B=1\n", ""},
		{"the same line", pasted, plain, "A=\"--a --b --c\"\n", same, "the punctuation of A"},
	})
}

func TestGates(t *testing.T) {
	const with, without = "featureGates:\n  G: true\n  H: true\n", "featureGates:\n  H: true\n"
	var examples []example
	for _, c := range [][3]string{
		{"block", "featureGates: # a\n    # b\n    I: true\nx: 1\n", "featureGates: # a\n    G: true\n    # b\n    I: true\nx: 1\n"},
		{"empty, with BOM and CRLF", bom + "featureGates:\r\nx: 1\r\n", bom + "featureGates:\r\n  G: true\r\nx: 1\r\n"},
		{"flow", "{é: 1, featureGates: {I: true}}", "{é: 1, featureGates: {G: true, I: true}}"},
		{"empty flow", bom + "featureGates: {}\n", bom + "featureGates: {G: true}\n"},
		{"JSON", "{\n\t\"featureGates\": {\n\t\t\"I\": true\n\t}\n}", "{\n\t\"featureGates\": {\n\t\t\"G\": true,\n\t\t\"I\": true\n\t}\n}"},
	} {
		examples = append(examples, example{c[0], with, without, c[1], c[2], ""}, example{c[0] + ", after a rollback", without, with, c[2], c[1], ""})
	}
	check(t, append(examples, []example{
		{"null", with, without, `{"featureGates": null}`, `{"featureGates": {"G": true}}`, ""},
		{"no last line end", with, without, "featureGates:", "featureGates:\n  G: true", ""},
		{"the last in JSON", without, with, `{"featureGates": {"I": true, "G": true}}`, `{"featureGates": {"I": true}}`, ""},
		{"set anew", with, without, "featureGates: {G: false}", same, changed},
		{"shared with another field", with, without, "featureGates: &g {H: true}\nx: *g\n", same, unsafeEdit},
		{"not YAML", with, without, "featureGates: [", same, unsafeEdit},
	}...))
}
