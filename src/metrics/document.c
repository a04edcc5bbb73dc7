/* Generates the Markdown reference page of all metrics. */

#include "registry.h"

static const char introduction[] =
    "# Metrics\n"
    "\n"
    "Everything that `/metrics` serves on `klamm.http.listener`. `scripts/generate-docs` writes\n"
    "this page from the declarations in the source.\n"
    "\n"
    "A metric with labels has a bound on its series. Beyond it, values are added up in one series\n"
    "whose labels read `(other)`. A label's value is cut after 256 bytes, and control characters\n"
    "and invalid UTF-8 in it become U+FFFD.\n"
    "\n"
    "| Metric | Kind | Labels | Meaning |\n"
    "|---|---|---|---|\n";

static void append_labels(struct kl_buf *out, const struct kl_metric *metric)
{
    for (size_t i = 0; i < KL_MAX_LABELS && metric->labels[i]; i++) {
        kl_buf_printf(out, "%s`%s`", i > 0 ? ", " : "", metric->labels[i]);
    }
    if (metric->label_values) {
        for (size_t i = 0; metric->label_values[i]; i++) {
            kl_buf_printf(out, "%s%s", i > 0 ? ", " : ": ", metric->label_values[i]);
        }
    } else if (metric->labels[0] && metric->max_series != SIZE_MAX) {
        kl_buf_printf(out, " (up to %zu)", kl_metric_max_series(metric));
    }
}

void kl_metrics_document(struct kl_buf *out)
{
    kl_buf_printf(out, "%s", introduction);
    for (const struct kl_family *family = kl_first_family(); family; family = family->next) {
        const struct kl_metric *metric = family->metric;
        kl_buf_printf(out, "| `%s` | %s | ", metric->name, kl_metric_kind_name(metric->kind));
        append_labels(out, metric);
        kl_buf_printf(out, " | %s |\n", metric->help);
    }
}
