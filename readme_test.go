package tillhook_test

import (
	"os"
	"strings"
	"testing"
)

func TestTheReadmesQuickStartIsTheCompiledExample(t *testing.T) {
	read := func(name string) string {
		content, err := os.ReadFile(name)
		if err != nil {
			t.Fatal(err)
		}
		return strings.ReplaceAll(string(content), "\r\n", "\n")
	}
	program := strings.NewReplacer("package tillhook_test", "package main", "func Example()", "func main()").Replace(read("example_test.go"))
	if !strings.Contains(read("README.md"), "```go\n"+program+"```\n") {
		t.Errorf("README.md should have this block of Go:\n%s", program)
	}
}
