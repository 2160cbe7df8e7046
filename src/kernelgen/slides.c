/* Finds the windows that slide over an operand. */
#include "kernelgen/slides.h"

#include "base/integers.h"

static bool slides_in(const kiln_indices *indices, const kiln_usage *usage, kiln_index index,
                      kiln_slide *slide) {
    int64_t each = kiln_index_stride(indices, index, slide->pixel),
            apart = kiln_index_stride(indices, index, slide->tap);
    if (each <= 0 || apart <= 0) return false;
    slide->step = each / kiln_gcd(each, apart);
    slide->dilation = apart / kiln_gcd(each, apart);
    for (kiln_index i = 1; i < (kiln_index)indices->sum_count; i++) {
        int64_t along = kiln_index_stride(indices, i, slide->pixel),
                across = kiln_index_stride(indices, i, slide->tap);
        if (usage->indices[i] && (along % slide->step || across % slide->dilation ||
                                  along / slide->step != across / slide->dilation))
            return false;
    }
    return true;
}

static bool overlaps(const kiln_indices *indices, const kiln_slide *slide) {
    enum { FARTHEST = 64 };
    return slide->step < kiln_least(indices->variables[slide->tap].size, FARTHEST) &&
           slide->dilation < kiln_least(indices->variables[slide->pixel].size, FARTHEST);
}

/* The denser comes first, and then the longer. */
static bool is_better(const kiln_indices *indices, const kiln_slide *a, const kiln_slide *b) {
    if (a->step * a->dilation != b->step * b->dilation)
        return a->step * a->dilation < b->step * b->dilation;
    return kiln_slide_length(indices, a) > kiln_slide_length(indices, b);
}

static int64_t stride_of(const kiln_indices *indices, kiln_index index, const kiln_slide *slide) {
    return kiln_index_stride(indices, index, slide->pixel) / slide->step;
}

/* The best of those whose pixel is one of `pixels`, and whose tap is one of `taps`. */
static bool find_one(const kiln_indices *indices, const kiln_usage *usage, kiln_index index,
                     kiln_variable_set pixels, kiln_variable_set taps, kiln_slide *best) {
    bool found = false;
    for (; pixels; pixels &= pixels - 1)
        for (kiln_variable_set rest = taps; rest; rest &= rest - 1) {
            kiln_slide slide = {__builtin_ctzll(pixels), __builtin_ctzll(rest)};
            if (!slides_in(indices, usage, index, &slide) || !overlaps(indices, &slide) ||
                (found && !is_better(indices, &slide, best)))
                continue;
            *best = slide;
            found = true;
        }
    return found;
}

kiln_slides kiln_find_slides(const kiln_expression *expression, const kiln_usage *usage,
                             const kiln_term *load) {
    const kiln_indices *indices = &expression->indices;
    kiln_variable_set unused = load->variables;
    kiln_slides slides = {0};
    double pixels = 1, taps = 1;
    for (kiln_slide *next = slides.items;
         slides.count < KILN_MOST_SLIDES &&
         find_one(indices, usage, load->index, unused & expression->kept,
                  unused & expression->reduced, next);
         next++, slides.count++) {
        unused &= ~kiln_variable_bit(next->pixel) & ~kiln_variable_bit(next->tap);
        pixels *= (double)indices->variables[next->pixel].size;
        taps *= (double)indices->variables[next->tap].size;
    }
    for (kiln_slide *own = slides.items; own < slides.items + slides.count && 2.5 * pixels < taps;
         own++)
        *own = (kiln_slide){own->tap, own->pixel, own->dilation, own->step};
    kiln_slide first = slides.items[0];
    if (slides.count == 2 &&
        stride_of(indices, load->index, &first) > stride_of(indices, load->index, &slides.items[1]))
        slides.items[0] = slides.items[1], slides.items[1] = first;
    return slides;
}

void kiln_review_slides(const kiln_expression *expression, const kiln_usage *usage,
                        const kiln_term *load, kiln_slides *slides) {
    for (kiln_slide *own = slides->items; own < slides->items + slides->count; own++)
        if (!slides_in(&expression->indices, usage, load->index, own) ||
            (own->step > 1 && own->dilation > 1))
            slides->count = 0;
}
