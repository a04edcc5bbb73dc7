/* Builds a tree of elements from expat's events. */
#include "http/xml.h"

#include <expat.h>
#include <limits.h>

#include "klamm/base/assert.h"
#include "klamm/base/buf.h"

/* A full page of a listing has about 10,000. */
#define MAX_ELEMENTS 100000

struct builder {
    XML_Parser parser;
    struct kl_arena *arena;
    struct kl_xml *current;
    struct kl_buf text;
    size_t element_count;
};

static void on_start(void *arg, const char *name, const char **attributes)
{
    (void)attributes;
    struct builder *builder = arg;
    struct kl_xml *parent = builder->current;
    struct kl_xml *element = KL_ARENA_NEW(builder->arena, struct kl_xml);
    *element = (struct kl_xml){
        .name = kl_arena_str(builder->arena, kl_str_from(name)).data,
        .text = "",
        .parent = parent,
    };
    *(parent->last_child ? &parent->last_child->next : &parent->first_child) = element;
    parent->last_child = element;
    builder->current = element;
    builder->text.size = 0;
    if (++builder->element_count > MAX_ELEMENTS) {
        XML_StopParser(builder->parser, XML_FALSE);
    }
}

static void on_text(void *arg, const char *text, int size)
{
    struct builder *builder = arg;
    kl_buf_append(&builder->text, text, (size_t)size);
}

static void on_end(void *arg, const char *name)
{
    (void)name;
    struct builder *builder = arg;
    if (!builder->current->first_child) {
        builder->current->text = kl_arena_str(builder->arena, kl_buf_str(&builder->text)).data;
    }
    builder->current = builder->current->parent;
}

static void on_doctype(void *arg, const char *name, const char *system_id, const char *public_id,
                       int has_subset)
{
    (void)name;
    (void)system_id;
    (void)public_id;
    (void)has_subset;
    XML_StopParser(((struct builder *)arg)->parser, XML_FALSE);
}

enum kl_status kl_xml_parse(struct kl_bytes document, struct kl_arena *arena,
                            const struct kl_xml **root, struct kl_error *error)
{
    /* S3 sends white space before the declaration while a slow request is under way. */
    const struct kl_str text = kl_str_trim(kl_bytes_str(document));
    KL_ASSERT(text.size <= INT_MAX);
    struct kl_xml *top = KL_ARENA_NEW(arena, struct kl_xml);
    struct builder builder = { .parser = XML_ParserCreate(NULL), .arena = arena, .current = top };
    KL_ASSERT(builder.parser);
    XML_SetUserData(builder.parser, &builder);
    XML_SetElementHandler(builder.parser, on_start, on_end);
    XML_SetCharacterDataHandler(builder.parser, on_text);
    XML_SetStartDoctypeDeclHandler(builder.parser, on_doctype);

    enum kl_status status = KL_OK;
    if (XML_Parse(builder.parser, text.data, (int)text.size, XML_TRUE) == XML_STATUS_OK) {
        *root = top->first_child;
    } else {
        status = kl_fail(error, KL_IO, "the reply is not valid XML: %s",
                         XML_ErrorString(XML_GetErrorCode(builder.parser)));
    }
    XML_ParserFree(builder.parser);
    kl_buf_fini(&builder.text);
    return status;
}

const struct kl_xml *kl_xml_child(const struct kl_xml *element, const char *name)
{
    const struct kl_xml *child = element ? element->first_child : NULL;
    while (child && strcmp(child->name, name) != 0) {
        child = child->next;
    }
    return child;
}

const char *kl_xml_text(const struct kl_xml *element, const char *name)
{
    const struct kl_xml *child = kl_xml_child(element, name);
    return child ? child->text : "";
}
