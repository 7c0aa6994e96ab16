# Completes Opaline's commands from their own --help.
_opaline() {
    local word=${COMP_WORDS[COMP_CWORD]} option=${COMP_WORDS[COMP_CWORD - 1]} help choices
    [[ $word == = ]] && word=
    [[ $option == = ]] && option=${COMP_WORDS[COMP_CWORD - 2]}
    help=$("$1" --help 2>/dev/null | tr -s ' \n' ' ')
    if [[ $word == -* ]]; then
        choices=$(grep -oE -- '--[a-z][a-z0-9-]+' <<<"$help" | sort -u)
    elif [[ $option == --format ]]; then
        choices=$(grep -oE 'one of [a-z0-9, -]+' <<<"$help" | sed 's/one of//; s/ -.*//; s/,\| or / /g')
    elif [[ $option == --* ]]; then
        choices=$(grep -oE -- "${option}[]= []+[a-z-]+(\|[a-z-]+)+" <<<"$help" | sed -E 's/.*[= []//; s/\|/ /g')
    fi
    mapfile -t COMPREPLY < <(compgen -W "${choices-}" -- "$word")
}
complete -o default -F _opaline operf oprofiled opcontrol ocount ophelp \
    opreport opannotate opgprof oparchive opimport optop oppush
