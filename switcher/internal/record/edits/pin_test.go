package edits

import "testing"

func TestPinGoesBackWithItsSelection(t *testing.T) {
	const plain, pinned, edit = "KUBELET_VER=1.33\n", "KUBELET_VER=1.34\nKUBELET_PIN=v1.34.3\n", "A=-v=2\n"
	for _, c := range []struct {
		undo, after, current, want string
		left                       int
	}{
		{plain, pinned, pinned + edit, plain + edit, 0},
		{plain + "KUBELET_PIN=v1.33.4\n", plain, plain + edit, plain + edit + "KUBELET_PIN=v1.33.4\n", 0},
		{plain, pinned, "KUBELET_VER=1.32\nKUBELET_PIN=v1.32.1\n", "KUBELET_VER=1.32\nKUBELET_PIN=v1.32.1\n", 2},
	} {
		if got, left := Revert("file", []byte(c.undo), []byte(c.after), []byte(c.current)); string(got) != c.want || len(left) != c.left {
			t.Errorf("%+v: got %q, %q", c, got, left)
		}
	}
}
